import re
from types import SimpleNamespace

import numpy as np
from playwright.sync_api import expect

from tests.support.processes import TensorBoard
from tests.support.saved_models import SavedModels
from tests.support.waiting import wait_for


def test_stepping_through_a_keras_export(tab, tmp_path):
    np.save(tmp_path / "x.npy", [[4, 9, -1]])
    with SavedModels(tmp_path) as models:
        flags = "--dir", models.model("keras"), "--inputs", "x=x.npy", "--outdir", "out"
        models.start("ours", "run", *flags, "--tf_debug")
        announced = wait_for(
            lambda: re.search(r"open (http\S+)#debugger", models.said("stderr")), "its URL", 120
        )
        board = SimpleNamespace(url=announced[1])
        tab.open(board)
        tab.expect_pause("at the first op", "functional/hidden/MatMul")
        expect(tab.tensor("output functional/hidden/MatMul:0")).to_contain_text("float32")

        tab.button("Next op").click()
        tab.expect_pause("after one op", "functional/hidden/BiasAdd")
        assert not (tmp_path / "out").exists()

        tab.button("Continue").click()
        tab.expect_pause("on a finding")
        expect(tab.finding).to_contain_text("sqrt(-1.0) = NaN at [0, 2]")
        expect(tab.tensor("output functional/root/Sqrt:0")).to_contain_text("NaN")
        np.testing.assert_equal(np.load(tmp_path / "out/root.npy"), [[2, 3, np.nan]])

        # Its TensorBoard ends with it, and an open page would log the failed requests.
        tab.page.close()
        TensorBoard.request(board, "api/control", {"action": "continue"})
        assert models.finish().status == 0
