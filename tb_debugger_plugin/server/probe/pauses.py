"""The pauses of one connection, and the requests that wait for them to answer."""

import itertools
import queue
from collections.abc import Callable
from dataclasses import dataclass

from tb_debugger_plugin.core.debugger import Debugger
from tb_debugger_plugin.core.feed import LiveFeed
from tb_debugger_plugin.core.inspection import Inspector, UnansweredError
from tb_debugger_plugin.core.program import Pause
from tb_debugger_plugin.messages.events import Value
from tb_debugger_plugin.messages.graph import TensorId
from tb_debugger_plugin.server.probe.pieces import Whole
from tb_debugger_plugin.tensors.decode import Array
from tb_debugger_plugin.tensors.slices import Index, format_slices
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.link import unpack_stop
from tb_debugger_plugin.wire.text import unpack_text
from tb_debugger_plugin.wire.values import pack_array, pack_tensor, unpack_value

ANSWER_SECONDS = 30
MAX_PAUSES = 64


class Pauses:
    """Both of the stream's threads use it, and so do routes. The debugger's lock guards it all."""

    def __init__(self, debugger: Debugger, feed: LiveFeed, wake: Callable[[], None]) -> None:
        self._debugger = debugger
        self._feed = feed
        self._wake = wake
        self._held: dict[int, Pause] = {}
        self._command = pb.Command()
        self._request_ids = itertools.count(1)
        # By the id of a request: its pause, and where its answer goes. None means there is none.
        self._waiting: dict[int, tuple[int, queue.SimpleQueue[Whole | None]]] = {}
        self._is_closed = False

    def begin(self, paused: pb.Paused) -> None:
        """A pause that cannot be shown is released, since nobody could end it."""
        name, pause = paused.id, None
        try:
            stop = unpack_stop(paused.stop)
            value = unpack_value(paused.value) if paused.HasField("value") else None
            inspector = Inspector(_Remote(self, name))
            with self._debugger.lock:
                if self._is_closed or name in self._held or len(self._held) >= MAX_PAUSES:
                    return
                pause = self._feed.pause_at(
                    stop, paused.step, value, lambda: self._release(name), inspector
                )
                if pause:
                    self._held[name] = pause
                    self._debugger.hold(self._feed.program, pause)
        finally:
            if pause is None and name not in self._held:
                self._release(name)

    def drop(self, name: int) -> None:
        with self._debugger.lock:
            if pause := self._held.get(name):
                self._debugger.drop(self._feed.program, pause)

    def close(self) -> None:
        with self._debugger.lock:
            self._is_closed = True
            for name in list(self._held):
                self.drop(name)

    def take_command(self) -> pb.Command:
        with self._debugger.lock:
            command, self._command = self._command, pb.Command()
            return command

    def ask(self, request: pb.Request) -> Whole:
        answers: queue.SimpleQueue[Whole | None] = queue.SimpleQueue()
        with self._debugger.lock:
            if request.pause not in self._held:
                raise UnansweredError("the program has gone on")
            request.id = next(self._request_ids)
            self._waiting[request.id] = request.pause, answers
            self._command.requests.append(request)
        self._wake()
        try:
            answer = answers.get(timeout=ANSWER_SECONDS)
        except queue.Empty:
            raise UnansweredError(f"the program did not answer in {ANSWER_SECONDS} s") from None
        finally:
            with self._debugger.lock:
                del self._waiting[request.id]
        if answer is None:
            raise UnansweredError("the program went on before it answered")
        return answer

    def answer(self, whole: Whole) -> None:
        with self._debugger.lock:
            if waiting := self._waiting.get(whole.report.answer.id):
                waiting[1].put(whole)

    def _release(self, name: int) -> None:
        with self._debugger.lock:
            self._held.pop(name, None)
            self._command.releases.append(name)
            for pause, answers in self._waiting.values():
                if pause == name:
                    answers.put(None)
        self._wake()


@dataclass(frozen=True)
class _Remote:
    pauses: Pauses
    pause: int

    def fetch(self, tensor: TensorId) -> Value | None:
        _, values = self._ask(pb.Request(fetch=pack_tensor(tensor)), UnansweredError)
        return values[0] if values else None

    def state(self) -> list[tuple[str, Value]]:
        return list(zip(*self._ask(pb.Request(state=True), UnansweredError), strict=False))

    def replace(self, tensor: TensorId, slices: tuple[Index, ...], numbers: Array) -> Value:
        change = pb.Request.Replace(
            tensor=pack_tensor(tensor), slices=format_slices(slices), numbers=pack_array(numbers)
        )
        _, values = self._ask(pb.Request(replace=change), ValueError)
        if not values:
            raise UnansweredError("the program did not send the new value")
        return values[0]

    def _ask(self, request: pb.Request, refusal: type[Exception]) -> tuple[list[str], list[Value]]:
        request.pause = self.pause
        report, numbers = self.pauses.ask(request)
        answer = report.answer
        if answer.error:
            raise refusal(unpack_text(answer.error))
        try:
            return list(answer.kinds), [unpack_value(value, numbers) for value in answer.values]
        except ValueError as error:
            raise UnansweredError(f"the program's answer is malformed: {error}") from None
