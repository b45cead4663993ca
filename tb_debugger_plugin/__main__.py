"""`python -m tb_debugger_plugin` is the same as `tb-debugger`."""

import sys

from tb_debugger_plugin.cli import main

sys.exit(main())
