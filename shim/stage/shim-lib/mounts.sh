# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# The container and the absolute paths that the runtime was asked for, and FUSE mounts of the store.

# Sets $mount_options, and fails if the path is not a mount point.
is_mounted() {
    mount_options=$(path=$1 awk '{ gsub(/\\040/, " ", $5) } $5 == ENVIRON["path"] { options = $6 }
        END { print options }' /proc/self/mountinfo)
    [ -n "$mount_options" ]
}

# A worker that does not take the job for Apptainer's would run the command on its own system, and say nothing.
check_container() {
    [ "$runtime" != apptainer ] || [ -n "${APPTAINER_CONTAINER-}${SINGULARITY_CONTAINER-}" ] || [ -d /.singularity.d ] ||
        give_up "$EXIT_IMAGE" "This worker started the job outside its image. Use --runtime any, or tell the pool's staff."
}

# HTCondor skips a mount that it cannot make, and says nothing. Lines are `KIND<tab>PATH`.
check_mounts() {
    local kind path
    while IFS=$TAB read -r kind path; do
        case $kind in
        scratch)
            case $path in /tmp | /tmp/* | /var/tmp | /var/tmp/*) mkdir -p "$path" ;; *) is_mounted "$path" ;; esac &&
                [ -w "$path" ] && [ -z "$(ls -A "$path")" ]
            ;;
        site) [ -e "$path" ] ;;
        read-write) is_mounted_below "$path" ;;
        read-only) is_mounted_below "$path" && [ "${mount_options%%,*}" = ro ] ;;
        esac || give_up "$EXIT_MOUNT" \
            "This worker did not provide $path as a $kind mount. Run \`shim doctor\`, or bring the data with -i."
    done <"$job/mounts"
}

is_mounted_below() {
    local path="$1"
    [ -e "$path" ] || return
    until is_mounted "$path"; do
        path=${path%/*}
        [ -n "$path" ] || return
    done
}

# Empties what an earlier task of the pack left, unless the whole directory is a read-only mount that this task shares.
# check_mounts saw each of these directories empty, so all that is in them is the job's own.
clear_scratch() {
    local kind path parcel role target
    while IFS=$TAB read -r kind path; do
        [ "$kind" = scratch ] || continue
        while IFS=$TAB read -r parcel role _ _ target _; do
            [ "$role $target" = "read-only $path" ] && [ -e "$job/kept$path/$parcel" ] && continue 2
        done <"$task/places"
        chmod -R u+rwX "$path"
        find "$path" -mindepth 1 -maxdepth 1 -exec rm -rf {} +
        rm -rf "$job/kept$path"
    done <"$job/mounts"
}

# Sets $namespace to the command that gives a task the right to mount, if it is to have it.
choose_staging() {
    local obstacle=''
    namespace=''
    [ "$staging" != fetch ] || return 0
    if ! command -v s3fs >/dev/null; then
        obstacle="the image has no s3fs"
    elif ! (exec 3<>/dev/fuse) 2>/dev/null; then
        obstacle="the worker offers no /dev/fuse"
    elif ! unshare -Urm true 2>/dev/null; then
        obstacle="the worker allows no user namespaces"
    fi
    if [ -z "$obstacle" ]; then
        namespace='unshare -Urm'
    elif [ "$staging" = mount ]; then
        give_up "$EXIT_MOUNT" "Cannot mount the store: $obstacle. Set staging to fetch or auto."
    else
        echo staging=fetch >>"$job/settings"
    fi
}

# mount_instead ROLE SOURCE TARGET. Succeeds if the place is mounted, so that there is nothing to fetch.
mount_instead() {
    [ "$staging" != fetch ] && [ "$2" != - ] || return
    if mount_prefix "$2" "$3" "$1"; then
        log "Mounted $2 at $3."
        [ "$1" != workdir ] || work_mounted=yes
    elif [ "$staging" = mount ]; then
        fail input "Cannot mount $2: $(tail -n 1 "$task/s3fs.log")"
    else
        log "Cannot mount $2, so it is fetched."
        return 1
    fi
}

mount_prefix() {
    local path="${1#s3://}" options="tmpdir=$task/tmp,compat_dir,parallel_count=2,dbglevel=err" pid waited=0 before
    [ "$3" != read-only ] || options=$options,ro
    mkdir -p "$2"
    before=$(stat -c %d "$2")
    (
        load_keys
        [ -z "${AWS_ENDPOINT_URL-}" ] || options=$options,url=$AWS_ENDPOINT_URL,use_path_request_style,endpoint=$AWS_REGION
        [ -z "${AWS_CA_BUNDLE-}" ] || export CURL_CA_BUNDLE="$AWS_CA_BUNDLE"
        export AWSACCESSKEYID="$AWS_ACCESS_KEY_ID" AWSSECRETACCESSKEY="$AWS_SECRET_ACCESS_KEY"
        [ -z "${AWS_SESSION_TOKEN-}" ] || export AWSSESSIONTOKEN="$AWS_SESSION_TOKEN"
        exec s3fs "${path%%/*}:/${path#*/}" "$2" -f -o "$options,nonempty"
    ) </dev/null >>"$task/s3fs.log" 2>&1 &
    pid=$!
    while [ "$(stat -c %d "$2" 2>/dev/null || echo "$before")" = "$before" ]; do
        waited=$((waited + 1))
        [ "$waited" -lt $((stall_seconds * 10)) ] && kill -0 "$pid" 2>/dev/null || return
        sleep 0.1
    done
    printf '%s\t%s\n' "$pid" "$2" >>"$task/mounted"
}

is_fuse() {
    [ -f "$task/mounted" ] && path=$1 awk -F "$TAB" '$2 == ENVIRON["path"] { found = 1 } END { exit !found }' "$task/mounted"
}

# Inputs are linked into a mounted work directory, so that they are not uploaded into it.
link_inputs() {
    local name
    while IFS= read -r name; do
        case $name in */*) mkdir -p "$work/${name%/*}" ;; esac
        ln -sfn "$task/fetched/$name" "$work/$name"
    done <"$task/inputs"
}

unlink_inputs() {
    local name
    while IFS= read -r name; do
        [ ! -L "$work/$name" ] || rm "$work/$name"
    done <"$task/inputs"
}

# s3fs uploads a file as it is closed, and few programs check close(), so its log is the witness.
unmount_all() {
    [ -f "$task/mounted" ] || return 0
    local pid path lost
    [ -z "$work_mounted" ] || unlink_inputs
    while IFS=$TAB read -r pid path; do
        if umount "$path"; then wait "$pid"; else fail output "Cannot flush the mount at $path."; fi
    done <"$task/mounted"
    lost=$(awk '/\[ERR\].*([Uu]pload|[Ff]lush|[Pp]ut )/ { print; exit }' "$task/s3fs.log")
    [ -z "$lost" ] || fail output "The mount could not store a file: $lost"
}
