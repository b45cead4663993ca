"""The programs that `tb-debugger demo` runs. Each is a script that stands alone."""
