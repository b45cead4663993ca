"""Watches each test, and fails it with its findings."""

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from tb_debugger_plugin.diagnosis.text import format_finding
from tb_debugger_plugin.probes.attachment import Attachment, current
from tb_debugger_plugin.probes.children.follower import Follower
from tb_debugger_plugin.probes.children.launch import Launch
from tb_debugger_plugin.probes.support.options import Options
from tb_debugger_plugin.probes.support.process import News, process
from tb_debugger_plugin.recording.loading import load
from tb_debugger_plugin.recording.public import Recording

_LONGEST_NAME = 80


@dataclasses.dataclass
class Results:
    findings: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # What else the user must hear.
    remarks: list[str] = dataclasses.field(default_factory=list)


class Children:
    """All that the tests start are one launch, since a pool's workers serve many tests."""

    def __init__(self, options: Options) -> None:
        self._folder = options.logdir
        self._follower = Follower(Launch.begin(options))
        self._follower.lead()
        self._told: set[tuple[Path, str]] = set()

    def add_news(self, results: Results) -> None:
        """What has come since it was last asked."""
        heard = self._follower.launch.collect()
        for program in self._programs() if heard else ():
            for told, found in (
                (results.findings, program.findings),
                (results.warnings, program.warnings),
            ):
                new = [str(each) for each in found if (program.folder, str(each)) not in self._told]
                self._told.update((program.folder, each) for each in new)
                told.extend(new)
        if News.FINDING in heard and not results.findings:
            results.findings.append("A child process had a finding. See the captured stderr.")
        if News.WARNING in heard and not results.warnings:
            results.warnings.append("A child process had a warning. See the captured stderr.")
        if News.FAILURE in heard:
            results.remarks.append("The probe failed in a child process. See the captured stderr.")

    def close(self) -> None:
        self._follower.close()
        if not self._told:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _programs(self) -> list[Recording]:
        return load(self._folder) if self._folder.is_dir() else []


class Watcher:
    """Its hooks are the innermost, so that pytest captures what the probes print."""

    def __init__(
        self, logdir: Path, marker: str, ignore: Sequence[str], fails_on_warning: bool
    ) -> None:
        """A test with the marker is left out."""
        self._ignore, self._fails_on_warning = ignore, fails_on_warning
        self._logdir, self._marker = logdir, marker
        self._children: Children | None = None
        self._attachment: Attachment | None = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        # As `@guard` or an earlier test has made, or `tb-debugger run pytest`.
        if earlier := current():
            earlier.close()
        self._children = self._children or Children(self._options("children"))
        if not item.get_closest_marker(self._marker):
            self._attachment = Attachment(self._options(item.nodeid))
            self._attachment.is_replaceable = True
        try:
            yield
        except BaseException as error:
            self._judge(item, error)
            raise

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        try:
            yield
        except BaseException as error:
            self._judge(item, error)
            raise
        self._judge(item, None)

    def pytest_unconfigure(self) -> None:
        # With `--setup-only`, there has been no call.
        self._end_test(None)
        if self._children:
            self._children.close()

    def _options(self, name: str) -> Options:
        safe = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-")[-_LONGEST_NAME:]
        folder = self._logdir / f"{safe}-{os.urandom(4).hex()}"
        # A test runs to its end, so that it cannot catch what we raise.
        return Options(
            folder, on_finding="continue", name=name, ignore=self._ignore, only_if_it_trains=True
        )

    def _judge(self, item: pytest.Item, error: BaseException | None) -> None:
        results = self._end_test(error)
        if self._children:
            self._children.add_news(results)
        if item.get_closest_marker(self._marker):
            return
        (results.findings if self._fails_on_warning else results.remarks).extend(results.warnings)
        for remark in results.remarks:
            item.warn(pytest.PytestWarning(f"tb-debugger: {remark}"))
        if results.findings and not isinstance(error, KeyboardInterrupt):
            pytest.fail("\n\n".join(results.findings), pytrace=False)

    def _end_test(self, error: BaseException | None) -> Results:
        own, self._attachment, results = self._attachment, None, Results()
        if own is None:
            return results
        # A test may have put one of its own in the place of ours, and left that open.
        for attachment in dict.fromkeys([own, current() or own]):
            with contextlib.closing(attachment):
                if error is not None:
                    attachment.on_exception(error)
            results.findings += map(format_finding, attachment.findings)
            results.warnings += map(format_finding, attachment.warnings)
        results.remarks += process.unchecked
        if not (own.findings or own.warnings):
            shutil.rmtree(own.options.logdir, ignore_errors=True)
        return results
