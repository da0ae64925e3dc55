# shellcheck shell=dash disable=SC2016 # single quotes hold awk
# Mounting the store with s3fs, in the place of fetching and uploading.

choose_staging() {
    local obstacle
    [ "$staging" != fetch ] || return 0
    if ! command -v s3fs >/dev/null; then
        obstacle="the image has no s3fs"
    elif ! (exec 3<>/dev/fuse) 2>/dev/null; then
        obstacle="the worker offers no /dev/fuse"
    elif ! unshare -Urm true 2>/dev/null; then
        obstacle="the worker allows no user namespaces"
    else
        namespace='unshare -Urm'
        return 0
    fi
    [ "$staging" != mount ] || give_up "$EXIT_MOUNT" "Cannot mount the store: $obstacle. Set staging to fetch or auto."
    staging=fetch
}

# mount_instead ROLE SOURCE TARGET succeeds if the place is mounted, so that there is nothing to fetch.
mount_instead() {
    [ "$staging" != fetch ] && [ "$2" != - ] || return 1
    if mount_prefix "$@"; then
        log "Mounted $2 at $3."
    elif [ "$staging" = mount ]; then
        fail input "Cannot mount $2: $(tail -n 1 "$task/s3fs.log")"
    else
        log "Cannot mount $2, so it is fetched."
        return 1
    fi
}

mount_prefix() {
    local pid device deadline_ms
    mkdir -p "$3" && device=$(stat -c %d "$3") || return $?
    background become_s3fs "$1" "${2#s3://}" "$3" </dev/null >>"$task/s3fs.log" 2>&1
    pid=$!
    read_clock
    deadline_ms=$((now_ms + stall_seconds * 1000))
    while [ "$(stat -c %d "$3" 2>/dev/null || echo "$device")" = "$device" ]; do
        read_clock
        [ "$now_ms" -lt "$deadline_ms" ] || kill -KILL "$pid" # or it might yet mount over what is fetched
        [ "$now_ms" -lt "$deadline_ms" ] && kill -0 "$pid" 2>/dev/null || return $?
        nap 0.1
    done
    mounted=$mounted$pid$TAB$3$NEWLINE
}

# become_s3fs ROLE BUCKET/PREFIX TARGET
become_s3fs() {
    local options="tmpdir=$task/tmp,compat_dir,parallel_count=2,dbglevel=err,nonempty"
    load_keys
    choose_proxy
    [ "$1" != read-only ] || options=$options,ro
    [ -z "${AWS_ENDPOINT_URL-}" ] || options=$options,url=$AWS_ENDPOINT_URL,use_path_request_style,endpoint=$AWS_REGION
    [ -z "${AWS_CA_BUNDLE-}" ] || export CURL_CA_BUNDLE="$AWS_CA_BUNDLE"
    export AWSACCESSKEYID="$AWS_ACCESS_KEY_ID" AWSSECRETACCESSKEY="$AWS_SECRET_ACCESS_KEY"
    [ -z "${AWS_SESSION_TOKEN-}" ] || export AWSSESSIONTOKEN="$AWS_SESSION_TOKEN"
    exec s3fs "${2%%/*}:/${2#*/}" "$3" -f -o "$options"
}

is_fuse() {
    case $mounted in *"$TAB$1$NEWLINE"*) ;; *) return 1 ;; esac
}

# link_input NAME. Inputs are linked into a mounted work directory, so that they are not uploaded into it.
link_input() {
    case $1 in */*) mkdir -p "$work/${1%/*}" || return $? ;; esac
    ln -sfn "$task/fetched/$1" "$work/$1"
}

unlink_input() {
    [ "$(readlink "$work/$1")" != "$task/fetched/$1" ] || rm "$work/$1"
}

# replace_link PATH. On a mount a link would be stored as a link, so it gives way to what it leads to.
replace_link() {
    cp -RL "$1" "$1.$execution" && rm "$1" && mv "$1.$execution" "$1"
}

# s3fs uploads a file as it is closed, and few programs check close(), so its log is the witness.
unmount_all() {
    local lost
    [ -n "$mounted" ] || return 0
    ! is_fuse "$work" || each "$input_names" unlink_input || fail output "Cannot remove the links to the inputs."
    each "$mounted" unmount
    has_room || fail disk "The worker's disk is full, so the mount may have lost a file. Ask for more with --disk."
    lost=$(awk '/\[ERR\].*([Uu]pload|[Ff]lush|[Pp]ut )/ { print; exit }' "$task/s3fs.log") || crash "read s3fs's log"
    [ -z "$lost" ] || fail output "The mount could not store a file: $lost"
}

# unmount PID PATH
unmount() {
    umount "$2" && wait "$1" || fail output "Cannot flush the mount at $2." || :
}
