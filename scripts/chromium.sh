#!/bin/sh
# Makes sure that the browser tests have a Chromium: installs it if we may, or prints the command.
set -eu

if [ -n "${CHROMIUM:-}" ] || command -v chromium-headless-shell >/dev/null ||
    command -v chromium >/dev/null; then
    exit 0
fi

if command -v apt-get >/dev/null; then
    # The tests are quicker in the headless shell, which not every distribution has.
    get="apt-get install -y --no-install-recommends"
    install="apt-get update && { $get chromium-headless-shell || $get chromium; }"
elif command -v dnf >/dev/null; then
    install="dnf install -y chromium"
else
    echo "The browser tests need Chromium. Install it, or set CHROMIUM to Chrome's path." >&2
    exit 1
fi

if [ "$(id -u)" = 0 ]; then
    DEBIAN_FRONTEND=noninteractive sh -c "$install"
else
    echo "The browser tests need Chromium. Set CHROMIUM to Chrome's path, or run:" >&2
    echo "    sudo sh -c '$install'" >&2
    exit 1
fi
