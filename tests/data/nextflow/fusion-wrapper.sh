#!/bin/bash
# A wrapper in the manner of those that Nextflow writes for Fusion. The tests fill in @BUCKET@ and @KEY@.
NXF_CHDIR=/fusion/s3/@BUCKET@/@KEY@
### ---
### name: 'COUNT (1)'
### outputs:
### - 'result'
### - 'kept.{txt,csv}'
### ...
set -eu

nxf_stage() {
    rm -f it\'s\ \(1\).txt
    ln -sfn /fusion/s3/@BUCKET@/in/it\'s\ \(1\).txt it\'s\ \(1\).txt
    ln -s /fusion/s3/@BUCKET@/in/ref ref
    mkdir -p nested && ln -sfn /fusion/s3/@BUCKET@/in/ref/sub/b.txt nested/b.txt
    ln -sfn /fusion/s3/@BUCKET@/in/passed.txt kept.txt
}

trap 'printf %s $? >"$NXF_CHDIR/.exitcode"' EXIT
trap 'exit 0' TERM # the worst that a wrapper can do when it is evicted
cd "$NXF_CHDIR"
touch "$NXF_CHDIR/.command.begin"
nxf_stage
printf 'nextflow.trace/v2\nrealtime=1\n' >.command.trace
bash -ue "$NXF_CHDIR/.command.sh" >.command.out 2>.command.err &
wait $!
