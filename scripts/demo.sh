#!/bin/sh
# Run one task in a sandbox of its own, show what it left in the store, and clear everything away.
set -eu

sandbox=$(python -c 'from shim.sandbox.host import state_directory; print(state_directory())')/demo$$
files=$(mktemp -d)
trap 'shim sandbox down --dir "$sandbox" && rm -rf "$sandbox" "$files"' EXIT
trap 'exit 130' HUP INT TERM
cd "$files"

shim sandbox up --dir "$sandbox"
exports=$(shim sandbox env --dir "$sandbox")
eval "$exports"

printf '%s\n' one two three >in.txt
printf '\n$ %s\n' "shim run --image $SHIM_SANDBOX_IMAGE -i in.txt -o n.txt --name demo -- sh -c 'wc -l <in.txt | tee n.txt'"
shim run --image "$SHIM_SANDBOX_IMAGE" -i in.txt -o n.txt --name demo -- sh -c 'wc -l <in.txt | tee n.txt'

echo
for name in n.txt .exitcode; do
    content=$(s5cmd --endpoint-url "$AWS_ENDPOINT_URL" cat "$SHIM_ROOT/demo/task/$name")
    echo "$SHIM_ROOT/demo/task/$name holds: $content"
done
echo
