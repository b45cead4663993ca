"""The `Debugger` service: a probe's reports go to the core, and the core's commands go back."""

import contextlib
import functools
import logging
import random
import threading
from collections.abc import Iterator

import grpc

from tb_debugger_plugin.control.settings import Settings
from tb_debugger_plugin.core import profiles
from tb_debugger_plugin.core.debugger import Debugger, RefusedError
from tb_debugger_plugin.core.feed import LiveFeed
from tb_debugger_plugin.messages.events import ProgramStart
from tb_debugger_plugin.messages.profiles import CollectGraphs
from tb_debugger_plugin.server.admission import admit
from tb_debugger_plugin.server.probe.pauses import Pauses
from tb_debugger_plugin.server.probe.pieces import Pieces, Whole
from tb_debugger_plugin.server.probe.waking import Waker
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.codec import decode, decode_shared
from tb_debugger_plugin.wire.link import HEARTBEAT_SECONDS, METHOD, SERVICE, Silence, pack_settings
from tb_debugger_plugin.wire.profiles import pack_order, unpack_capture

_logger = logging.getLogger(__name__)
_waker = Waker()
# The ranks of a job share their settings, and would all start to pack them at the same moment.
_packing = threading.Lock()
_pack_once = functools.lru_cache(maxsize=4)(pack_settings)


def probe_service(debugger: Debugger, token: bytes) -> grpc.GenericRpcHandler:
    def link(batches: Iterator[pb.Batch], context: grpc.ServicerContext) -> Iterator[pb.Command]:
        admit(token, context)
        return Stream(debugger, context).commands(batches)

    handler = grpc.stream_stream_rpc_method_handler(
        link, pb.Batch.FromString, pb.Command.SerializeToString
    )
    return grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})


class Stream:
    """One connection. gRPC's thread gives the commands, and one of our own reads the reports.

    The debugger's lock guards the opening and the closing.
    """

    def __init__(self, debugger: Debugger, context: grpc.ServicerContext) -> None:
        self._debugger = debugger
        self._context = context
        self._wake = threading.Event()
        self._phase = random.Random().uniform(0.25, 1)
        self._silence = Silence()
        self._feed: LiveFeed | None = None
        self._pauses: Pauses | None = None
        self._refusal: tuple[grpc.StatusCode, str] | None = None
        self._is_busy = self._is_closed = self._has_logged = False
        self._pieces = Pieces()

    def commands(self, batches: Iterator[pb.Batch]) -> Iterator[pb.Command]:
        sent: Settings | None = None
        share = 1.0
        try:
            # Python starts no thread once it has begun to exit.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._read, args=[batches], daemon=True).start()
            while self._is_wanted():
                if self._feed and self._pauses:
                    # Releases are taken first: the orders and settings that go with them are then
                    # in place.
                    command = self._pauses.take_command()
                    orders = profiles.take_orders(self._debugger, self._feed.program)
                    command.orders.extend(map(pack_order, orders))
                    if (settings := self._feed.program.settings) is not sent:
                        with _packing:
                            packed = _pack_once(settings)
                        command.settings.CopyFrom(packed)
                        sent = settings
                    yield command
                # After a command, the heartbeats of a job's ranks must not all fall together.
                was_woken = self._wake.wait(HEARTBEAT_SECONDS * share)
                self._wake.clear()
                share = self._phase if was_woken else 1.0
        finally:
            self._close()
        if self._refusal:
            self._context.abort(*self._refusal)

    def _is_wanted(self) -> bool:
        if self._is_busy:
            self._silence.heard()
        return not (self._is_closed or self._debugger.closing or self._silence.is_too_long())

    def _read(self, batches: Iterator[pb.Batch]) -> None:
        try:
            self._open(next(batches).hello)
            for batch in batches:
                self._is_busy = True
                self._take(batch)
                self._silence.heard()
                self._is_busy = False
                if self._is_closed:
                    break
        except ValueError as error:
            self._refusal = grpc.StatusCode.INVALID_ARGUMENT, str(error)
        except RefusedError as error:
            self._refusal = grpc.StatusCode.RESOURCE_EXHAUSTED, str(error)
        except (grpc.RpcError, StopIteration):
            pass
        finally:
            self._close()
            self._pieces.close()

    def _open(self, hello: pb.Hello) -> None:
        start = decode(hello.start)
        if not isinstance(start, ProgramStart) or not start.id:
            raise ValueError("a stream must begin by naming its program")
        with self._debugger.lock:
            if not self._is_closed:
                wake = functools.partial(_waker.wake, self._wake) if start.job else self._wake.set
                self._feed = LiveFeed(self._debugger, start, hello.wait, wake)
                self._pauses = Pauses(self._debugger, self._feed, wake)
        self._wake.set()

    def _close(self) -> None:
        with self._debugger.lock:
            if self._feed and self._pauses and not self._is_closed:
                self._pauses.close()
                self._feed.close()
                profiles.note_disconnection(self._debugger, self._feed.program)
            self._is_closed = True
        self._wake.set()

    def _take(self, batch: pb.Batch) -> None:
        if not (self._feed and self._pauses):
            return
        if batch.dropped:
            notice = "The program ran ahead of the debugger, and dropped steps and values"
            self._debugger.set_notice(self._feed.program, "behind", f"{notice}: {batch.dropped:,}.")
        for piece in batch.pieces:
            try:
                if whole := self._pieces.add(piece):
                    _dispatch(whole, self._debugger, self._feed, self._pauses)
            except Exception as error:
                if not self._has_logged:
                    self._has_logged = True
                    _logger.warning("The debugger dropped a message", exc_info=error)
                notice = f"Dropped a message: {error}."
                self._debugger.set_notice(self._feed.program, "dropped", notice)


def _dispatch(whole: Whole, debugger: Debugger, feed: LiveFeed, pauses: Pauses) -> None:
    report = whole.report
    match report.WhichOneof("kind"):
        case "message":
            if (message := decode_shared(report.message)) is not None:
                feed.apply(message)
        case "paused":
            pauses.begin(report.paused)
        case "left":
            pauses.drop(report.left)
        case "answer":
            pauses.answer(whole)
        case "capture":
            profiles.take_news(debugger, feed.program, unpack_capture(report.capture))
        case "collects_graphs":
            profiles.take_news(debugger, feed.program, CollectGraphs(report.collects_graphs))
