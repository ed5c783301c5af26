"""As much of protobuf as the CRI needs, by field number, so that no .proto is needed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

Value: TypeAlias = "int | str | bytes | Fields"
Fields: TypeAlias = Mapping[int, "Value | Sequence[Value]"]


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(fields: Fields) -> bytes:
    out: list[bytes] = []
    for number, values in fields.items():
        for value in [values] if isinstance(values, int | str | bytes | Mapping) else values:
            if isinstance(value, int):
                out += varint(number << 3), varint(value)
                continue
            if isinstance(value, str):
                value = value.encode()
            elif not isinstance(value, bytes):
                value = encode(value)
            out += varint(number << 3 | 2), varint(len(value)), value
    return b"".join(out)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and the position after it."""
    number = shift = 0
    while True:
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number, at


class Message:
    """A decoded message. CRI requests hold only varints and length-delimited fields."""

    def __init__(self, data: bytes) -> None:
        self.numbers: dict[int, int] = {}
        self.repeated: defaultdict[int, list[bytes]] = defaultdict(list)
        at = 0
        while at < len(data):
            tag, at = read_varint(data, at)
            value, at = read_varint(data, at)
            if tag & 7 == 2:
                self.repeated[tag >> 3].append(data[at : at + value])
                at += value
            else:
                self.numbers[tag >> 3] = value

    def raw(self, field: int) -> bytes:
        return (self.repeated[field] or [b""])[0]

    def number(self, field: int) -> int:
        return self.numbers.get(field, 0)

    def text(self, field: int) -> str:
        return self.raw(field).decode()

    def message(self, field: int) -> "Message":
        return Message(self.raw(field))

    def mapping(self, field: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in map(Message, self.repeated[field])}
