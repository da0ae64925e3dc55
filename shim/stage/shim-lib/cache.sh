# shellcheck shell=dash disable=SC2034,SC2154 # the parts of the bootstrap share variables
# Parcels that several tasks share, fetched once for a worker or once for a pack.
# The cache is never trusted: each copy out of it is verified, and any trouble falls back to the store.

choose_cache() {
    [ -n "$worker_cache" ] || return 0
    local own
    own=$worker_cache/shim-$(stat -c %u "$job")
    [ -d "$own" ] || mkdir -m 700 "$own" 2>/dev/null
    if [ -w "$own" ]; then echo "worker_cache='$own'"; else echo "worker_cache=''"; fi >>"$job/settings"
}

# from_cache PARCEL SHARING DIRECTORY
from_cache() {
    local cache
    if [ "$2" = worker ] && [ -n "$worker_cache" ]; then
        cache=$worker_cache
    elif [ "$2" != none ] && [ "$pack" -gt 1 ]; then
        cache=$job/cache
    else
        return 1
    fi
    mkdir -p "$cache" && fill "$cache/$1" "$task/$1" || return
    touch -c "$cache/$1"
    if has_no_strays "$cache/$1" "$task/$1" && cp -R "$cache/$1/." "$3" &&
        find_damaged "$task/$1" "$3" && [ ! -s "$io.damaged" ]; then
        log "Took $1 from the cache."
        [ "$cache" != "$worker_cache" ] || trim_cache
    else
        log "The cached copy of $1 is damaged."
        rm -rf "${cache:?}/$1"
        return 1
    fi
}

# has_no_strays ENTRY PARCEL. The parcel's own files are verified by name, so a count is enough.
has_no_strays() {
    find "$1" ! -type d | awk 'FILENAME == ARGV[1] { spare += !/^[dw]/; next } { spare-- } END { exit spare < 0 }' "$2" -
}

# fill ENTRY PARCEL. One job downloads while the others wait; a lock that is no longer touched is dead.
fill() {
    local toucher status=0
    until [ -d "$1" ]; do
        if mkdir "$1.lock" 2>/dev/null; then
            while sleep 5; do touch -c "$1.lock"; done &
            toucher=$!
            if [ ! -d "$1" ]; then
                mkdir "$1.$execution" && download "$2" "$1.$execution" && mv -T "$1.$execution" "$1"
                status=$?
            fi
            kill -KILL "$toucher"
            rm -rf "$1.lock" "$1.$execution"
            return "$status"
        fi
        if ! touched=$(stat -c %Y "$1.lock" 2>/dev/null); then
            [ -d "$1" ]
            return
        fi
        if [ $(($(date +%s) - touched)) -gt 30 ]; then rm -rf "$1.lock"; else sleep 0.2; fi
    done
}

# Keeps the most recently used entries that fit.
trim_cache() (
    cd "$worker_cache" || exit
    # shellcheck disable=SC2011,SC2012 # the names are hexadecimal, and only ls sorts by time everywhere
    ls -t | xargs -r du -sk 2>/dev/null |
        awk -v limit="$cache_limit_kb" '!/lock$/ && (total += $1) > limit { print $2 }' | xargs -r rm -rf
)
