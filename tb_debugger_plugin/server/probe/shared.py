"""Work on the wire that is the same for all the ranks of a job, and so is done once."""

import functools
import hashlib
import threading
import weakref

from tb_debugger_plugin.control.settings import Settings
from tb_debugger_plugin.messages.graph import Graph, StepKey
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.codec import decode, encode
from tb_debugger_plugin.wire.link import pack_settings

# The first byte of a message tells its kind.
_GRAPH_TAG = encode(Graph(StepKey(), ()))[:1]

# Ranks keep in step, so without the locks all would start on the work before any had done it.
_decoding, _packing = threading.Lock(), threading.Lock()
_graphs: weakref.WeakValueDictionary[bytes, Graph] = weakref.WeakValueDictionary()
_pack_once = functools.lru_cache(maxsize=4)(pack_settings)


def decoded(data: bytes) -> Message | None:
    """As `decode`, but programs that send the same graph share one copy of it."""
    if not data.startswith(_GRAPH_TAG):
        return decode(data)
    digest = hashlib.blake2b(data).digest()
    with _decoding:
        message = _graphs.get(digest) or decode(data)
        if isinstance(message, Graph):
            _graphs[digest] = message
        return message


def packed(settings: Settings) -> pb.Settings:
    with _packing:
        return _pack_once(settings)
