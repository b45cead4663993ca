"""One attempt to reach the server, and the stream that follows if it succeeds."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from tb_debugger_plugin.control.settings import Settings
from tb_debugger_plugin.messages.profiles import Order
from tb_debugger_plugin.messages.stream import Message
from tb_debugger_plugin.probes.link.answers import answer
from tb_debugger_plugin.probes.link.batches import Part, batches, report_of
from tb_debugger_plugin.probes.link.call import Call, RefusalError
from tb_debugger_plugin.probes.link.outbox import Outbox
from tb_debugger_plugin.probes.support.paused import PausedProgram
from tb_debugger_plugin.wire import link
from tb_debugger_plugin.wire import probe_pb2 as pb
from tb_debugger_plugin.wire.profiles import pack_news, unpack_order

# A thread that is still dialling after this is left to end by itself. It holds no tensor.
_DIALLING_SECONDS = 0.1


class Connection:
    """The link's thread calls `run`, and the program's threads `hold` and `finish`.

    One more thread opens the call and reads commands, and another sends the batches. They share
    only queues and events.
    """

    def __init__(
        self,
        call: Call,
        hello: pb.Hello,
        outbox: Outbox,
        batch_seconds: float,
        on_settings: Callable[["Connection", Settings], None],
        on_order: Callable[[Order], None],
    ) -> None:
        self._call = call
        self._hello = hello
        self._outbox = outbox
        self._batch_seconds = batch_seconds
        self._on_settings = on_settings
        self._on_order = on_order
        self._silence = link.Silence()
        self._reports: deque[Part] = deque()
        # By the id of a pause, what its thread is asked for. None ends the pause.
        self._mailboxes: dict[int, queue.SimpleQueue[pb.Request | None]] = {}
        self._urgent = threading.Event()
        self._stream_ended = threading.Event()
        self._greeted = self._finishing = self._abandoned = False
        # Why a server that was there turned the program away.
        self.refusal = ""

    def run(self) -> None:
        """Returns, with its threads ended, when the stream ends or the server stays silent."""
        reader = threading.Thread(target=self._read, name="tb-debugger-reader", daemon=True)
        reader.start()
        while not self._stream_ended.wait(link.HEARTBEAT_SECONDS / 2):
            if self._silence.is_too_long():
                break
        reader.join(None if self._call.cancel() else _DIALLING_SECONDS)

    def hold(self, paused: pb.Paused, program: PausedProgram) -> None:
        mailbox = self._mailboxes[paused.id] = queue.SimpleQueue()
        try:
            self._post(pb.Report(paused=paused))
            while not self._abandoned:
                # With a timeout, because on Windows a wait without one hides Ctrl+C.
                with contextlib.suppress(queue.Empty):
                    if (request := mailbox.get(timeout=link.HEARTBEAT_SECONDS)) is None:
                        return
                    self._post(*answer(request, program))
        except BaseException:
            self._post(pb.Report(left=paused.id))
            raise
        finally:
            del self._mailboxes[paused.id]

    def finish(self) -> None:
        """Send what is left and end the stream. `run` returns once the server has read it all."""
        self._finishing = True
        self._urgent.set()

    def abandon(self) -> None:
        """End the stream and every pause."""
        self._abandoned = True
        self._stream_ended.set()
        for mailbox in list(self._mailboxes.values()):
            mailbox.put(None)

    def _post(self, *parts: Part) -> None:
        self._reports.extend(parts)
        self._urgent.set()

    def _read(self) -> None:
        sender = threading.Thread(target=self._send, name="tb-debugger-sender", daemon=True)
        try:
            # No server is there, or the process can start no more threads.
            with contextlib.suppress(OSError, RuntimeError):
                self._call.open()
                sender.start()
                for command in self._call.receive():
                    self._silence.heard()
                    self._obey(pb.Command.FromString(command))
        except RefusalError as error:
            self.refusal = str(error)
        except Exception as error:
            self.refusal = f"its settings cannot be read: {error}"
        finally:
            self._stream_ended.set()
            self._urgent.set()
            self._call.cancel()
            if sender.is_alive():
                sender.join()
            self._call.close()

    def _send(self) -> None:
        try:
            self._call.send(batch.SerializeToString() for batch in self._batches())
        except OSError:
            # The reader ends the stream, once it has read why the server did.
            pass
        except Exception:
            self._stream_ended.set()

    def _obey(self, command: pb.Command) -> None:
        for order in filter(None, map(unpack_order, command.orders)):
            self._on_order(order)
        if command.HasField("settings"):
            settings = link.unpack_settings(command.settings)
            if not self._greeted:
                self._outbox.resume()
                self._greeted = True
                self._urgent.set()
            self._on_settings(self, settings)
        for request in command.requests:
            if mailbox := self._mailboxes.get(request.pause):
                mailbox.put(request)
        for pause in command.releases:
            if mailbox := self._mailboxes.get(pause):
                mailbox.put(None)

    def _batches(self) -> Iterator[pb.Batch]:
        yield pb.Batch(hello=self._hello)
        sent = time.monotonic()
        while True:
            self._urgent.wait(self._batch_seconds)
            self._urgent.clear()
            if self._stream_ended.is_set():
                return
            if not self._greeted:
                continue
            finishing = self._finishing
            # Taken first and sent last, so that a pause follows all that came before it.
            urgent = [self._reports.popleft() for _ in range(len(self._reports))]
            urgent[:0] = map(pack_news, self._outbox.take_news())
            messages = self._outbox.take()
            if urgent or messages or time.monotonic() - sent >= link.HEARTBEAT_SECONDS:
                yield from batches(self._in_order(messages, urgent), self._outbox.dropped)
                sent = time.monotonic()
            if finishing:
                return

    def _in_order(self, messages: list[Message], urgent: list[Part]) -> Iterator[Part]:
        # Each is let go as it is sent, since values can be large.
        messages.reverse()
        while messages:
            try:
                yield report_of(messages.pop())
            except Exception:
                self._outbox.dropped += 1
        yield from urgent
