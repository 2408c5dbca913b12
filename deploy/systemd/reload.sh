#!/bin/sh
# usage: reload CONFIG | --started: the unit's ExecReload, which is the one way to start a process within it.
# It takes over instead of reloading if the binary has been replaced, or if the file
# /run/millrace/takeover asks for that.
set -eu
request=$RUNTIME_DIRECTORY/takeover
stamp=$RUNTIME_DIRECTORY/binary
binary=$(stat -c '%i %Z' /usr/bin/millrace)

if [ "$1" = --started ]; then
    echo "$binary" >"$stamp"
    exit
fi
if [ ! -e "$request" ] && [ "$binary" = "$(cat "$stamp")" ]; then
    exec /usr/bin/millrace ctl reload -c "$1"
fi

rm -f "$request"
/usr/bin/millrace -c "$1" --takeover &
successor=$!
# The old process may stay for its TLS connections, so its exit is not the only sign.
while kill -0 "$MAINPID" 2>/dev/null && kill -0 $successor 2>/dev/null &&
    ! /usr/bin/millrace ctl status --json -c "$1" 2>/dev/null | grep -Eq "\"pid\": ?$successor,"; do
    sleep 0.05
done
kill -0 $successor 2>/dev/null
echo "$binary" >"$stamp"
