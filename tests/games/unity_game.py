"""A stand-in Unity game on the makers' own generated stubs, run by their client's Python (3.6 up).

An agent is shown a target, and paid at its next decision for how near its first action was. Every
second agent decides half as often, and episodes end at random, by themselves or by a time limit.
The variable GAME may hold any of: discrete, camera, twenty.
"""

import io
import os
import random
import sys

import grpc
from PIL import Image

TRAITS = os.environ.get("GAME", "")
DISCRETE, CAMERA, AGENTS = "discrete" in TRAITS, "camera" in TRAITS, 20 if "twenty" in TRAITS else 3
NAME, HEIGHT, WIDTH = "Follow", 6, 8

try:
    from mlagents_envs.communicator_objects import unity_message_pb2, unity_to_external_pb2_grpc

    OLD, NAME, Message = False, NAME + "?team=0", unity_message_pb2.UnityMessageProto
    Stub = unity_to_external_pb2_grpc.UnityToExternalProtoStub
except ImportError:
    from communicator_objects import UnityMessage as Message
    from communicator_objects import UnityToExternalStub as Stub

    OLD = True


class Agent:
    def __init__(self, index):
        self.id, self.period, self.random = 100 + index, 1 + index % 2, random.Random(index)
        self.begin()

    def begin(self):
        self.left, self.reward, self.target = (
            self.random.randint(3, 9),
            0,
            self.random.uniform(-1, 1),
        )

    def act(self, number):
        self.reward = 1 - abs(number - DISCRETE - self.target)
        self.left, self.target = self.left - 1, self.random.uniform(-1, 1)

    def picture(self, colour):
        image, file = Image.new("RGB", (WIDTH, HEIGHT), colour), io.BytesIO()
        image.putpixel((self.left % WIDTH, 1), (255, 0, 9))
        # Without subsampling, which releases of libjpeg undo differently.
        image.save(file, "JPEG" if OLD else "PNG", subsampling=0)
        return file.getvalue()

    def seen(self):
        vector, shade = [self.target, self.left / 10], int(100 + 100 * self.target)
        if OLD:
            pictures = [self.picture((shade, 7, 70))] * 2 * CAMERA
            return {"stacked_vector_observation": vector, "visual_observations": pictures}
        files = self.picture((shade, 7, 70)) + self.picture((3, shade, 90))
        camera = {"shape": [4, HEIGHT, WIDTH], "compression_type": 1, "compressed_data": files}
        cameras = [dict(camera, compressed_channel_mapping=[0, 1, 2, 3, 3, -1]), camera] * CAMERA
        mask = [False, self.left == 2, False] * DISCRETE
        plain = {"shape": [2], "float_data": {"data": vector}}
        return {"observations": [*cameras, plain], "action_mask": mask}

    def entries(self):
        entry = dict(self.seen(), id=self.id, reward=self.reward)
        if self.left:
            return [entry]
        entry.update(done=True, max_step_reached=self.target > 0)
        self.begin()
        if OLD:
            return [dict(entry, **self.seen())]
        # The slower agents ask for their first decision in a later report.
        return [entry] + [dict(self.seen(), id=self.id)] * (self.period == 1)


def greeting():
    if not OLD:
        return {"name": "stand-in", "communication_version": "1.5.0", "package_version": "3.0.0"}
    cameras = [{"width": WIDTH, "height": HEIGHT, "gray_scale": x} for x in (False, True)] * CAMERA
    brain = {"brain_name": NAME, "brain_type": 2, "camera_resolutions": cameras}
    brain.update(vector_observation_size=2, num_stacked_vector_observations=1)
    brain.update(vector_action_size=2 + DISCRETE, vector_action_space_type=1 - DISCRETE)
    brain.update(vector_observation_space_type=1)
    return {"name": "stand-in", "version": "API-4", "brain_parameters": [brain]}


def main(port):
    channel = grpc.insecure_channel("localhost:" + port)
    grpc.channel_ready_future(channel).result(60)
    stub, tape = Stub(channel), open(os.environ.get("TAPE", os.devnull), "w")  # noqa: SIM115, PTH123

    def exchange(entries=(), **output):
        request = Message(header={"status": 200}, unity_output=output)
        for _, entry in entries:
            request.unity_output.rl_output.agentInfos[NAME].value.add(**entry)
        answer = stub.Exchange(request)
        print(request.SerializeToString().hex(), answer.SerializeToString().hex(), file=tape)
        if answer.header.status != 200:
            tape.close()
            sys.exit(0)
        return answer.unity_input.rl_input

    exchange(rl_initialization_output=greeting())
    order, asking = exchange(), []
    spec = {"num_discrete_actions": 1, "discrete_branch_sizes": [3]}
    brain = {"brain_name": NAME, "action_spec": spec if DISCRETE else {"num_continuous_actions": 2}}
    while True:
        news = {}
        if order.command == 1:
            agents, tick = [Agent(index) for index in range(AGENTS)], 0
            news = {} if OLD else {"rl_initialization_output": {"brain_parameters": [brain]}}
        else:
            actions = order.agent_actions[NAME].value
            assert len(actions) == len(asking)
            for agent, x in zip(asking, actions):  # noqa: B905
                agent.act(
                    (x.vector_actions if OLD else x.discrete_actions or x.continuous_actions)[0]
                )
        entries = [(x, entry) for x in agents if tick % x.period == 0 for entry in x.entries()]
        asking, tick = [x for x, entry in entries if OLD or not entry.get("done")], tick + 1
        order = exchange(entries, **news)


if __name__ == "__main__":
    main(sys.argv[sys.argv.index("--port" if OLD else "--mlagents-port") + 1])
