"""The devices that one run is spread over, on one host or several.

Each device holds the whole state and does a part of each step and update. So a checkpoint is the
same for any number of them. The first host runs the trainer, and tells the others what to call.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from rollick import runtime
from rollick.errors import Refused
from rollick.maths.keys import is_key
from rollick.maths.sharding import AXIS


class Devices:
    def __init__(self, count: int, hosts: int = 1) -> None:
        first = runtime.device()
        every = jax.devices(first.platform)
        if hosts == 1:
            others = (x for x in jax.local_devices(backend=first.platform) if x != first)
            chosen = [first, *others][:count]
        else:
            each = ([x for x in every if x.process_index == host] for host in range(hosts))
            chosen = [x for own in each for x in own[: count // hosts]]
        if len(chosen) < count:
            raise Refused(
                f"--devices is {count}, and JAX sees {len(every)} of the kind {first.platform} on "
                f"{hosts} host(s), which must each have an equal share. Ask for fewer."
            )
        self.count, self.hosts = count, hosts
        self.mesh = Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Auto,))
        self.everywhere = NamedSharding(self.mesh, PartitionSpec())
        # Tells the other hosts that there is no more, in the form that they now wait for.
        self.dismiss: Callable[[], object] = functools.partial(text_of_first_host, "")

    def agreed(self, array: Array | np.ndarray) -> Array | np.ndarray:
        """Return the first host's array. Every host must ask at once, with one of that form."""
        return array if self.hosts == 1 else _broadcast(np.asarray(array))

    def replicate(self, array: Array | np.ndarray, agree: bool = False) -> Array:
        """Put an array on every device. If the hosts must `agree`, it is the first host's."""
        if is_key(array):
            words = self.replicate(jax.random.key_data(array), agree)
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
        if self.hosts == 1:
            return jax.device_put(array, self.everywhere, may_alias=False)
        own = np.array(self.agreed(array) if agree else array)
        return jax.make_array_from_process_local_data(self.everywhere, own, own.shape)


def _broadcast(array: np.ndarray) -> np.ndarray:
    # As bytes and by gathering, since JAX's broadcast is a sum, which loses the sign of a zero.
    own = np.frombuffer(array.tobytes(), np.uint8)
    first = multihost_utils.process_allgather(own)[0] if own.size else own
    return first.view(array.dtype).reshape(array.shape)


def text_of_first_host(text: str = "") -> str:
    own = np.frombuffer(text.encode(), np.uint8)
    size = int(_broadcast(np.array(own.size, np.int32)))
    return _broadcast(np.resize(own, size)).tobytes().decode()


@contextlib.contextmanager
def connected(coordinator: str, hosts: int, host: int) -> Iterator[None]:
    """Wait for every host. The first listens at the coordinator's address and at no other."""
    if runtime.has_started():
        raise Refused(
            "Hosts must connect before JAX computes anything. Train in a new process, as the "
            "command line does."
        )
    try:
        jax.distributed.initialize(coordinator, hosts, host, coordinator_bind_address=coordinator)
    except (RuntimeError, ValueError) as error:
        raise Refused(
            f"The {hosts} hosts could not meet at {coordinator} ({error}). Give an address of the "
            "first that the others reach, and start `rollick join` on each of those."
        ) from None
    # Their links time out if one host asks for them long before another does.
    text_of_first_host()
    yield
    jax.distributed.shutdown()
