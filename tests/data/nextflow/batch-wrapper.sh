#!/bin/bash
# A wrapper in the manner of those that Nextflow writes for AWS Batch. The tests fill in @BUCKET@ and @KEY@.
set -eu
work=s3://@BUCKET@/@KEY@

put() {
    aws --region us-east-1 s3 cp --only-show-errors --storage-class STANDARD "$@"
}

get() {
    if [[ $(aws --region us-east-1 s3 ls "$1" | grep -cF "PRE ${1##*/}/") == 1 ]]; then
        aws --region us-east-1 s3 cp --only-show-errors --recursive "$1" "$2"
    else
        aws --region us-east-1 s3 cp --only-show-errors "$1" "$2"
    fi
}

trap 'printf %s $? | put - "$work/.exitcode"' EXIT
trap 'echo stopped | put - "$work/saw-term"; exit 0' TERM # the worst that a wrapper can do when it is evicted
cd "$(mktemp -d)"
echo start | put - "$work/.command.begin"
get "$work/.command.sh" .command.sh
get "s3://@BUCKET@/in/it's (1).txt" "it's (1).txt"
get s3://@BUCKET@/in/ref ref
printf 'nextflow.trace/v2\nrealtime=1\n' >.command.trace

status=0
bash -ue .command.sh >.command.out 2>.command.err &
wait $! || status=$?
[[ $status != 0 || ! -d result ]] || put --recursive result "$work/result"
for name in .command.out .command.err .command.trace; do put "$name" "$work/$name"; done
exit "$status"
