"""TensorBoard is stopped, ended, killed and restarted under running and paused programs."""

import contextlib
import signal
import time

from tests.faults.support import SESSION, TRAINER, Board, end, plain_losses, train, wait_for_steps
from tests.support.live import losses
from tests.support.processes import python
from tests.support.waiting import wait_for


@contextlib.contextmanager
def stopped(board):
    board.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        board.popen.send_signal(signal.SIGCONT)


def wait_until_held_up(program, seconds=1):
    """It runs about twenty steps a second while it can."""
    seen = {}

    def is_still():
        since = seen.setdefault(program.stdout, time.monotonic())
        return time.monotonic() - since > seconds

    wait_for(is_still, "the program to be held up")


def assert_same_losses(script, tmp_path, programs, *arguments):
    for name in programs:
        end(tmp_path / name)
    runs = [losses(program.finish()) for program in programs.values()]
    plain = plain_losses(script, tmp_path / "plain", max(map(len, runs)), *arguments)
    assert runs == [plain[: len(run)] for run in runs]


def test_probes_train_on_and_connect_again(tmp_path):
    def pause_one(board):
        for name in programs:
            board.wait_for_status(f"{name}.py", "running")
        board.command("paused.py", "pause")
        board.wait_for_status("paused.py", "paused")

    with contextlib.ExitStack() as stack:
        board = stack.enter_context(Board(tmp_path / "other logs"))
        port = board.debugger_port
        programs = {
            name: stack.enter_context(train(tmp_path / name, flags=["--debugger", port]))
            for name in ("running", "paused")
        }
        pause_one(board)
        with stopped(board):
            wait_for_steps(*programs.values())
            programs["running"].expect("lost the debugger")
            done = len(losses(programs["paused"].stdout)) - 1
        # The server still holds the order to pause, and gives it to the new connection.
        wait_for(
            lambda: any(each["step"] >= done for each in board.program("paused.py")["pauses"]),
            "the next pause",
        )

        for number in (signal.SIGTERM, signal.SIGKILL):
            board.popen.send_signal(number)
            board.popen.wait(60)
            wait_for_steps(*programs.values())
            board = stack.enter_context(Board(tmp_path / "other logs", port))
            pause_one(board)

        board.command("paused.py", "continue")
        assert_same_losses(TRAINER, tmp_path, programs)
        for name, program in programs.items():
            assert program.stderr.count("lost the debugger") == 1
            assert "Traceback" not in program.stderr
            shown = board.request(f"api/steps?program={board.program(f'{name}.py')['id']}")
            assert shown["steps"][0]["loss"] == losses(program.stdout)[shown["steps"][0]["step"]]


def test_stock_clients_wait_for_the_next_server_unless_they_have_more_to_send(tmp_path):
    def start(name):
        (tmp_path / name).mkdir()
        return stack.enter_context(python(SESSION, tmp_path / name, name, port))

    def pauses(count):
        def found():
            held = board.program("tfdbg").get("pauses", ())
            return len(held) == count and {each["op"] for each in held}

        return wait_for(found, f"{count} pauses")

    def break_at(*names):
        pauses(1 + len(names))
        board.request("api/gates", {"state": "break", "tensors": [f"{each}:0" for each in names]})
        board.request("api/gates", {"state": "watch", "tensors": ["after_watched:0"]})
        board.command("tfdbg", "continue")
        wait_for(lambda: pauses(len(names)) == set(names), "the breakpoints")
        wait_for_steps(programs["running"])

    @contextlib.contextmanager
    def between_steps():
        """For a moment as each step starts, the client cannot survive a kill."""
        (tmp_path / "running" / "hold").touch()
        wait_for((tmp_path / "running" / "held").exists, "the step to end")
        yield
        (tmp_path / "running" / "held").unlink()
        (tmp_path / "running" / "hold").unlink()

    with contextlib.ExitStack() as stack:
        board = stack.enter_context(Board(tmp_path / "logs"))
        port = board.debugger_port
        programs = {name: start(name) for name in ("running", "paused", "watched")}
        break_at("paused", "watched")
        with stopped(board):
            wait_until_held_up(programs["running"])
        wait_for_steps(programs["running"])

        with between_steps():
            board.popen.terminate()
            board.finish()
        board = stack.enter_context(Board(tmp_path / "logs", port))
        break_at("paused", "watched")

        with between_steps():
            board.kill()
        doomed = programs.pop("watched")
        doomed.finish(status=1)
        assert "Write event to stream URL" in doomed.stderr

        board = stack.enter_context(Board(tmp_path / "logs", port))
        pauses(2)
        board.command("tfdbg", "continue")
        wait_for_steps(*programs.values())
        assert_same_losses(SESSION, tmp_path, programs, "loss")
