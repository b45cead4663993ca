"""The Python API, and the promises that the probe makes to any program."""

import textwrap

import numpy as np
import pytest

import tb_debugger_plugin
from tests.support.cases import debug, report
from tests.support.processes import python

LOOP = """
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def step(weight):
    optimizer.zero_grad()
    loss = torch.log(model(torch.ones(3, 2)).abs() * weight).mean()
    print("loss", loss.item())
    loss.backward()
    optimizer.step()
"""


@pytest.fixture
def run(tmp_path):
    """Runs the training step above, followed by this code. Gives its output and its recording."""

    def run(code, launched=False, status=0, flags=()):
        script, logdir = tmp_path / "train.py", tmp_path / "debugger_logs"
        script.write_text(LOOP + textwrap.dedent(code))
        with debug(logdir, *flags, script) if launched else python(script, cwd=tmp_path) as program:
            printed = program.finish(status)
            [recording] = tb_debugger_plugin.load(logdir)
            return printed, program.stderr, recording

    return run


def test_guard_alone_records_a_finding_calls_nothing_twice_and_loses_no_batch(run):
    printed, errors, recording = run("""
        from tb_debugger_plugin import guard
        weights = iter([1, 1, 1, 1, 1, 0, 1, 2])
        for _ in range(7):
            guard(lambda batches: step(next(batches)))(weights)
        print("left", list(weights))
    """)
    [finding] = recording.findings
    assert (finding.step, finding.summary) == (5, "log(0.0) = -inf at [0, 0]")
    assert (printed.count("loss"), recording.steps) == (7, 7)
    assert "left [2]" in printed
    assert "tensorboard --logdir" in errors


def test_attach_watch_pause_and_detach(run):
    printed, errors, recording = run("""
        from tb_debugger_plugin import attach, pause, watch
        call = nn.Module.__call__
        with attach(name="cell") as attached:
            step(1)
            print(watch(model.bias, "the bias") is model.bias)
            pause()
            pause()
        step(0)
        print(attached.findings, nn.Module.__call__ is call, torch._C._len_torch_dispatch_stack())
    """)
    assert printed.splitlines()[1::2] == ["True", "() True 0"]
    assert errors.count("no debugger is connected") == 1
    assert (recording.name, recording.steps) == ("cell", 1)


def test_torchscript_forgets_our_wrappers_once_they_are_freed(run):
    """It knows them by id, and would take a later function for one of them."""
    printed, _, _ = run("""
        import gc
        from torch.jit._builtins import _get_builtin_table
        from tb_debugger_plugin import attach
        before = set(_get_builtin_table())
        with attach():
            step(1)
            added = set(_get_builtin_table()) - before
        gc.collect()
        print(len(added), added & set(_get_builtin_table()))
    """)
    assert printed.splitlines()[-1] == "7 set()"


def test_an_interrupt_that_lands_in_a_weak_references_callback_is_not_lost(run):
    printed, errors, _ = run(
        """
        import weakref
        def interrupted(_):
            raise KeyboardInterrupt
        step(1)
        reference = weakref.ref(torch.ones(1), interrupted)
        try:
            step(1)
        except KeyboardInterrupt:
            print("landed")
        """,
        launched=True,
    )
    assert printed.splitlines()[1:] == ["landed"]
    assert "ignored" not in errors


def test_attach_sees_an_uncaught_exception(run):
    _, errors, recording = run(
        """
        from tb_debugger_plugin import attach
        attach()
        torch.distributions.Categorical(model(torch.ones(2)).abs().neg().sqrt())
        """,
        status=1,
    )
    assert recording.findings[0].culprit.op == "aten.sqrt"
    assert errors.index("tb-debugger:") < errors.index("Traceback")


def test_an_exception_that_speaks_of_nan_needs_no_named_value(run):
    code = """
        torch.autograd.set_detect_anomaly(True)
        (model(torch.ones(2)) * 0).sqrt().sum().backward()
    """
    [finding] = run(code, launched=True, status=1)[2].findings
    assert finding.culprit.op == "SqrtBackward0/div"


def test_an_infinity_written_into_the_data_is_no_mask(run):
    code = """
        data = torch.randn(4, 3, 2)
        data[2, 1, 0] = float("inf")
        for batch in data:
            model(batch).square().mean().backward()
    """
    [finding] = run(code, launched=True)[2].findings
    assert (finding.step, finding.culprit.phase) == (2, "input")
    assert "data[2, 1, 0] =" in finding.text


def test_a_nan_written_into_the_labels_is_not_named_after_the_loss(run):
    _, _, recording = run(
        """
        labels = torch.ones(3, 1)
        for number in range(8):
            labels[1, 0] = float("nan") if number == 7 else 1
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(torch.ones(3, 2)), labels)
            loss.backward()
            optimizer.step()
        """,
        launched=True,
    )
    [finding] = recording.findings
    assert (finding.step, finding.culprit.phase) == (7, "input")
    assert "`loss`" not in finding.summary


def test_a_librarys_nan_fill_blames_the_op_that_selects_it(run):
    code = "torch.logdet(-model(torch.ones(1, 2)).abs()).backward()"
    assert run(code, launched=True)[2].findings[0].culprit.op == "aten.where"


def test_an_unrelated_exception_beside_a_harmless_nan_is_no_finding(run):
    code = "step(1)\nratio = torch.zeros(2) / 0\n{}['missing']"
    assert not run(code, launched=True, status=1)[2].findings


@pytest.mark.parametrize(("weights", "steps"), [("1, 1, 0", [2]), ("1, 0, 1, 0", [])])
def test_a_program_that_stops_at_a_bad_loss_has_a_finding_unless_it_skips_them(run, weights, steps):
    code = f"""
        for weight in ({weights}):
            loss = (model(torch.ones(2)).abs() * weight).log().sum()
            if loss.isfinite():
                loss.backward()
        metric = (model(torch.ones(2)) * 0 / 0).mean()
    """
    assert [finding.step for finding in run(code, launched=True)[2].findings] == steps


def test_the_programs_own_dispatch_mode_is_left_in_order(run):
    code = """
        from torch.utils.flop_counter import FlopCounterMode
        for number in range(8):
            with FlopCounterMode(display=False) as counter:
                step(1)
            print("flops", counter.get_total_flops(), torch._C._len_torch_dispatch_stack())
        step(0)
    """
    printed, _, recording = run(code, launched=True)
    assert (printed.count("flops 24 1"), recording.findings[0].step) == (8, 8)


def test_an_averaged_copy_that_is_never_called_is_state_too(run):
    code = """
        import copy
        average = copy.deepcopy(model)
        for count in (1, 0):
            step(1)
            with torch.no_grad():
                average.weight.add_((model.weight - average.weight) / count)
    """
    [finding] = run(code, launched=True)[2].findings
    assert (finding.step, finding.culprit.op) == (1, "aten.div")


def test_a_second_fault_is_found_after_the_program_recovers(run):
    code = """
        import copy
        saved = copy.deepcopy(model.state_dict())
        for _ in range(2):
            for weight in (1, 0, 1):
                step(weight)
            model.load_state_dict(saved)
            step(1)
        (model(torch.ones(2)) / 0).sum().backward()
    """
    findings = run(code, launched=True)[2].findings
    assert [(f.step, f.culprit.op) for f in findings] == [(1, "aten.log"), (8, "aten.div")]


@pytest.mark.shielded
def test_a_fault_in_the_probe_warns_once_and_the_program_runs_on(run):
    code = """
        from tb_debugger_plugin.probes.torch.ops.provenance import Provenance
        Provenance.record = None
        for weight in (1, 0, 0):
            step(weight)
    """
    printed, errors, recording = run(code, launched=True, status=4, flags=["--on-finding", "exit"])
    assert (printed.count("loss"), errors.count("the probe failed")) == (3, 1)
    assert errors.endswith(f"tb-debugger: {recording.verdict}\n")
    assert "no harm in what was seen. The probe failed (TypeError" in recording.verdict
    assert not recording.watched


def test_a_notebook_hears_of_a_loop_that_stopped_as_the_cell_ends(run):
    printed, _, _ = run("""
        import sys, types
        from unittest import mock
        import tb_debugger_plugin
        shell = mock.Mock()
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
        tb_debugger_plugin.attach()
        sys.stderr = sys.stdout
        for weight in (1, 1, 1, 1, 0, 1):
            loss = torch.log(model(torch.ones(3, 2)).abs() * weight).mean()
            if not loss.isfinite():
                break
            loss.backward()
            optimizer.step()
        shell.events.register.call_args.args[1](None)
        print("the next cell")
    """)
    assert "The loss is -inf, and the program stopped." in printed.partition("the next cell")[0]


def test_a_warning_ends_no_program_and_has_a_list_of_its_own(run, tmp_path, capsys):
    code = """
        for weight in (1, 0, 1):
            loss = torch.log(model(torch.ones(3, 2)).abs() * weight).mean()
            if loss.isfinite():
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
    """
    run(code, launched=True, flags=["--on-finding", "exit"])
    program = report(tmp_path / "debugger_logs", capsys)
    assert (program["findings"], program["watched"]) == ([], True)
    assert [(each["rule"], each["step"]) for each in program["warnings"]] == [("skipped-step", 1)]
    assert program["verdict"] == "Checked 3 steps: no findings, 1 warning."


def test_a_chain_of_thousands_of_ops_is_cut_and_keeps_its_culprit(run):
    code = """
        hidden = torch.sqrt(-model(torch.ones(2)).abs())
        for _ in range(3000):
            hidden = hidden * 0.5
        hidden.sum().backward()
    """
    [finding] = run(code, launched=True)[2].findings
    assert finding.culprit.op == "aten.sqrt"
    assert "(3002 ops)" in finding.text
    assert np.isnan(finding.chain[-1].number)


def test_evaluation_is_not_traced_and_a_dropped_model_is_freed(run):
    printed, _, recording = run(
        """
        import gc, weakref
        class Sampler(nn.Linear):
            def forward(self, x):
                print("modes", torch._C._len_torch_dispatch_stack())
                return super().forward(x)
        for _ in range(4):
            step(1)
        sampler = Sampler(2, 2)
        # As accelerate does, which makes a cycle.
        sampler.forward = sampler.forward
        with torch.no_grad():
            for _ in range(4):
                sampler(torch.ones(2))
        memory = weakref.ref(sampler.weight.untyped_storage())
        del sampler
        gc.collect()
        print("freed", memory() is None)
        """,
        launched=True,
    )
    # The second pass is traced, for the graph.
    assert [line[-1] for line in printed.splitlines() if "modes" in line] == list("0100")
    assert ("freed True" in printed, recording.findings) == (True, ())


def test_a_model_that_is_dropped_after_a_traced_pass_is_freed_at_once(run):
    printed, _, recording = run(
        """
        import weakref
        def tried():
            trial = nn.Linear(2, 2)
            y = trial(torch.ones(3, 2)).detach()
            memory = weakref.ref(trial.weight.untyped_storage())
            del trial
            print("freed", memory() is None)
            return y
        scaled = nn.BatchNorm1d(2).eval()
        for _ in range(2):
            y = scaled(torch.ones(3, 2))
            (model(y + tried()) * scaled.running_var.sum()).sum().backward()
        """,
        launched=True,
    )
    assert printed.split().count("True") == 2
    assert recording.findings == ()


def test_the_tape_keeps_nothing_alive_that_the_step_computed(run):
    printed, _, _ = run(
        """
        import weakref
        wide = nn.Linear(2, 2_000)
        for _ in range(6):
            batch = torch.ones(1_000, 2).numpy()
            logits = wide(torch.from_numpy(batch))
            kept = weakref.ref(logits.untyped_storage())
            loss = logits.sum()
            del logits
            print("freed", kept() is None)
            loss.backward()
            gradient = weakref.ref(wide.weight.grad.untyped_storage())
            wide.zero_grad()
            print("freed", gradient() is None)
        """,
        launched=True,
    )
    assert printed.split().count("True") == 12


def test_small_steps_keep_no_dropped_graph_or_weights_from_being_freed(run):
    printed, _, _ = run(
        """
        import weakref
        class Net(nn.Linear):
            def forward(self, x):
                hidden = super().forward(x).tanh()
                self.kept = weakref.ref(hidden.untyped_storage())
                return hidden.sum()
        x = torch.ones(3, 2)
        def trained():
            net = Net(2, 2)
            update = torch.optim.SGD(net.parameters(), 0.1)
            for _ in range(8):
                update.zero_grad()
                net(x).backward()
                update.step()
            return net
        net = trained()
        net(x)
        torch.zeros(1)
        print("freed", net.kept() is None)
        net = trained().eval()
        net(x)
        print("freed", net.kept() is None)
        net = trained()
        net.state_dict()
        weight = weakref.ref(net.weight.untyped_storage())
        del net
        import gc; gc.collect()
        print("freed", weight() is None)
        """,
        launched=True,
    )
    assert printed.split().count("True") == 3


def test_traced_steps_let_go_of_their_batches_without_a_collection(run):
    printed, _, _ = run(
        """
        import gc, weakref
        gc.disable()
        batches = []
        for _ in range(6):
            batch = torch.ones(3, 2)
            batches.append(weakref.ref(batch.untyped_storage()))
            optimizer.zero_grad()
            model(batch * torch.rand(3, 2)).square().mean().backward()
            optimizer.step()
        del batch
        print([each() is None for each in batches])
        """,
        launched=True,
    )
    assert printed.splitlines()[-1] == str([True] * 6)


def test_the_items_behind_a_custom_collator_are_freed(run):
    printed, _, _ = run(
        """
        import weakref
        alive, kept = weakref.WeakSet(), []
        class Images(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                image = torch.ones(2)
                alive.add(image)
                return image
        for images in torch.utils.data.DataLoader(Images(), collate_fn=tuple):
            pass
        print("alive", len(alive))
        kept += torch.utils.data.DataLoader(Images(), collate_fn=lambda x: torch.stack(x))
        print("alive", len(alive))
        """,
        launched=True,
    )
    counts = [int(line.split()[1]) for line in printed.splitlines() if line.startswith("alive")]
    assert len(counts) == 2
    assert max(counts) <= 33


def test_torchscript_takes_what_the_probe_has_wrapped(run):
    printed, _, recording = run(
        """
        class Policy(nn.Module):
            def __init__(self):
                super().__init__()
                self.scores, self.loss = nn.Linear(2, 3), nn.BCELoss()
            def forward(self, x, weight: float):
                chances = self.scores(x).softmax(0)
                choice = torch.multinomial(chances, 1)
                return self.loss(chances, torch.ones(3)) + chances[choice].sum() / weight
        policy = torch.jit.script(Policy())
        before = list(policy.parameters())
        for weight in (1, 1, 1, 1, 1, 0):
            policy(torch.ones(2), float(weight)).backward()
        print("same", all(a is b for a, b in zip(before, policy.parameters())))
        """,
        launched=True,
    )
    [finding] = recording.findings
    assert (finding.step, finding.culprit.op, "same True" in printed) == (5, "aten.div", True)


def test_a_replay_leaves_alone_what_another_thread_does_meanwhile(run):
    printed, _, recording = run(
        """
        import threading
        asked, answered = threading.Semaphore(0), threading.Semaphore(0)
        class Fed(nn.Linear):
            def forward(self, x):
                asked.release()
                answered.acquire()
                return super().forward(x)
        def feed():
            while asked.acquire():
                model.items.append(None)
                model.part.items.append(None)
                print("fed")
                answered.release()
        model = Fed(2, 1)
        model.part = nn.Identity()
        model.items, model.part.items = [], []
        threading.Thread(target=feed, daemon=True).start()
        for weight in (1, 1, 1, 1, 0):
            step(weight)
        print("items", len(model.items), len(model.part.items))
        """,
        launched=True,
    )
    assert (printed.count("fed"), len(recording.findings)) == (6, 1)
    assert "items 6 6" in printed
