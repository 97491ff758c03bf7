"""Protobuf classes from a short table, so that no generated code is tied to a protobuf release."""

import re
from types import SimpleNamespace
from typing import Any, Protocol

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto

# What the two protocols share. A map is a list of entries, and an enum an int32, on the wire.
ENVELOPE = {
    "Message": "1 Header header, 2 Output output, 3 Input input",
    "Header": "1 int32 status, 2 string message",
    "Output": "1 Report report, 2 Greeting greeting",
    "Input": "1 Order order, 2 Welcome welcome",
    "Reported": "1 string behaviour, 2 Agents agents",
    "Agents": "1 Agent[] each",
    "Ordered": "1 string behaviour, 2 Actions actions",
    "Actions": "1 Action[] each",
}


class Message(Protocol):
    """A protobuf message, whose fields are known only once its class is built from a table."""

    def __getattr__(self, field: str) -> Any: ...


def classes(messages: dict[str, str]) -> SimpleNamespace:
    """Each message lists its fields as NUMBER TYPE NAME, where TYPE[] repeats."""
    file = descriptor_pb2.FileDescriptorProto(name="unity.proto", syntax="proto3")
    for name, fields in (ENVELOPE | messages).items():
        message = file.message_type.add(name=name)
        for number, kind, repeats, field in re.findall(r"(\d+) (\w+)(\[\])? (\w+)", fields):
            message.field.add(
                name=field,
                number=int(number),
                label=Field.LABEL_REPEATED if repeats else Field.LABEL_OPTIONAL,
                type=f"TYPE_{kind.upper()}" if kind.islower() else "TYPE_MESSAGE",
                type_name=None if kind.islower() else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = pool.FindFileByName(file.name).message_types_by_name
    return SimpleNamespace(**{k: message_factory.GetMessageClass(v) for k, v in found.items()})
