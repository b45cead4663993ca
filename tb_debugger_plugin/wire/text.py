"""Text on the wire. Protobuf's own strings refuse the lone surrogates that file names can hold."""


def pack_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def unpack_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
