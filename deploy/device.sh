#!/bin/bash
# Device side of `make deploy`. Usage, as root: device.sh STEP [ARGUMENT...]
#
# /opt/stillwatch contains content-addressed parts (env-*, app-*, data-*), releases that list the parts they use, and
# the symlinks `current` and `previous`. The running service is not modified before the `switch` step.
#
# Releases source each other's copy of this script, which redefines the functions and constants here. These names are
# therefore an interface between releases, and must not change: the steps, `as_service`, and `health` with its outputs.
set -euo pipefail
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8
umask 022
INSTALL_DIR=/opt/stillwatch
STATE_DIR=/var/lib/stillwatch
CACHE_DIR=/var/cache/stillwatch
RECORDINGS_DIR=$STATE_DIR/clips/_recordings
RUNTIME_DIR=/run/stillwatch
UNIT_FILE=/etc/systemd/system/stillwatch.service
UPLOAD_DIR=$(dirname "$(realpath "$0")")
HEALTH_TIMEOUT_S=40
STARTUP_TIMEOUT_S=300
PYTHON_PACKAGES=(python3 python3-venv python3-dev gcc libc6-dev pkg-config libsystemd-dev ca-certificates)
# Fonts for the captions of images, in any script.
FONT_PACKAGES=(fontconfig fonts-dejavu-core fonts-freefont-ttf fonts-wqy-microhei fonts-unifont)

exit_with_error() {
    echo "error: $*" >&2
    exit 1
}

acquire_lock() {
    exec 9>/run/stillwatch-deploy.lock
    flock --wait 600 9 || exit_with_error "Another deploy is in progress. Try again later."
}

get_unit_property() { systemctl show stillwatch --value --property "$1"; }

require_deployment() { [ -e $INSTALL_DIR/current ] || exit_with_error "Nothing is deployed here. Run make deploy."; }

# Succeed if the running daemon can switch to the release in directory $1 without a restart.
can_reload() { [ "$(get_unit_property ActiveState)" = active ] && cmp -s $INSTALL_DIR/current/program "$1/program"; }

# Atomically point the symlink $1 at release $2.
replace_symlink() {
    ln -sfn "$2" "$INSTALL_DIR/$1.new"
    mv -T "$INSTALL_DIR/$1.new" "$INSTALL_DIR/$1"
    sync $INSTALL_DIR
}

# Run the command of the release in directory $1 as the service user, with the remaining arguments.
# Other releases call this function by name.
as_service() (
    cd /
    STATE_DIRECTORY=$STATE_DIR HOME=/ setpriv --reuid stillwatch --regid stillwatch --init-groups "$1/run" "${@:2}" 9>&-
)

# Print the current release, the service state and the installed parts as key=value lines.
step_inventory() {
    echo "current=$(readlink $INSTALL_DIR/current || true)"
    echo "active=$(get_unit_property ActiveState)"
    find $INSTALL_DIR -maxdepth 1 -name '*-*' ! -name '*.new' ! -name 'env-*' -printf '%f=yes\n' 2>/dev/null || true
}

# Install and check the uploaded bundle. Arguments: the release, environment and app names, then extra Debian packages.
step_prepare() {
    local release_dir=$INSTALL_DIR/$1
    local env_dir=$INSTALL_DIR/$2
    local app_dir=$INSTALL_DIR/$3
    local missing_packages=() package part_dir output
    shift 3
    acquire_lock
    trap 'rm -rf "$UPLOAD_DIR/bundle.tar" "$INSTALL_DIR/incoming"' EXIT
    for package in "${PYTHON_PACKAGES[@]}" "${FONT_PACKAGES[@]}" "$@"; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing_packages+=("$package")
    done
    if [ ${#missing_packages[@]} -gt 0 ]; then
        apt-get update -qq || true
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends \
            "${missing_packages[@]}" ||
            exit_with_error "Cannot install ${missing_packages[*]}. Check the device's network, clock and free space."
    fi
    id stillwatch &>/dev/null ||
        useradd --system --user-group --groups video --home-dir $STATE_DIR --shell /usr/sbin/nologin stillwatch
    install -d -m 750 -g stillwatch $INSTALL_DIR
    install -d -m 700 -o stillwatch -g stillwatch $STATE_DIR
    install -d -o stillwatch -g stillwatch $CACHE_DIR
    rm -rf $INSTALL_DIR/incoming
    mkdir $INSTALL_DIR/incoming
    tar -xf "$UPLOAD_DIR/bundle.tar" --no-same-owner -C $INSTALL_DIR/incoming
    # Secrets are plain files, because systemd credentials are fixed at service start and cannot be reloaded.
    find $INSTALL_DIR/incoming -path '*/secrets/*' -exec chgrp stillwatch {} + -exec chmod 640 {} +
    if [ ! -e "$env_dir/ready" ]; then
        python3 -m venv --clear "$env_dir"
        "$env_dir/bin/pip" install --quiet --no-cache-dir --no-deps --only-binary :all: --no-binary systemd-python \
            --requirement $INSTALL_DIR/incoming/requirements.txt ||
            exit_with_error "Cannot install the Python packages. Check the device's network, clock and free space."
        sync -f "$env_dir"
        touch "$env_dir/ready"
    fi
    if [ ! -d "$app_dir" ]; then
        "$env_dir/bin/pip" install --quiet --no-cache-dir --no-deps --no-index \
            --target "$INSTALL_DIR/incoming/$(basename "$app_dir")" $INSTALL_DIR/incoming/*.whl
    fi
    sync -f $INSTALL_DIR
    for part_dir in "$INSTALL_DIR"/incoming/{app,data,release}-*; do
        if [ -d "$part_dir" ] && [ ! -e "$INSTALL_DIR/$(basename "$part_dir")" ]; then
            mv -T "$part_dir" "$INSTALL_DIR/$(basename "$part_dir")"
        fi
    done
    # With an unchanged program and models there is nothing to compile, and the daemon validates settings on reload.
    if can_reload "$release_dir" && cmp -s $INSTALL_DIR/current/parts "$release_dir/parts"; then return; fi
    as_service "$release_dir" check --offline >$INSTALL_DIR/incoming/output 2>&1 || {
        output=$(grep -m1 ^FAIL $INSTALL_DIR/incoming/output || tail -n1 $INSTALL_DIR/incoming/output)
        remove_unused_parts
        exit_with_error "The new release fails its check, so nothing was switched. $output"
    }
}

# Read the daemon's health file, which systemd removes when the daemon stops. Set `seeing` and `starting` to the numbers
# of watched and starting cameras, and `broker` to "up" or "down". Other releases use these four names.
health() {
    local script='import json, sys; print("%(watching)d %(starting)d %(broker)s" % json.load(sys.stdin))'
    read -r seeing starting broker < <(python3 -Ic "$script" 2>/dev/null <$RUNTIME_DIR/health.json || echo 0 0 down)
}

read_health_field() {
    python3 -Ic 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]] or "")' "$1" <$RUNTIME_DIR/health.json
}

# ExecReload of the unit. Send SIGHUP to the daemon with process id $1, and wait for the result of the reload.
step_reload() {
    local initial_reload_count reload_error
    until [ -e $RUNTIME_DIR/health.json ]; do sleep 0.2; done
    initial_reload_count=$(read_health_field reloads)
    kill -HUP "$1"
    while [ "$(read_health_field reloads)" = "$initial_reload_count" ]; do sleep 0.2; done
    reload_error=$(read_health_field refusal)
    [ -z "$reload_error" ] || exit_with_error "$reload_error"
}

# Make release $1 current, and set `activation_method` to "reloaded" or "restarted".
# The daemon is reloaded if only the settings, models or detector differ.
activate_release() {
    activation_method=restarted
    if can_reload "$INSTALL_DIR/$1"; then activation_method=reloaded; fi
    replace_symlink current "$1"
    if [ $activation_method = reloaded ]; then
        systemctl reload stillwatch 2>/dev/null
        return
    fi
    install -m 644 "$INSTALL_DIR/$1/stillwatch.service" $UNIT_FILE
    systemctl daemon-reload
    systemctl enable --quiet stillwatch
    systemctl restart stillwatch 2>/dev/null
}

# Succeed once the daemon has run for 3 s, watches at least $1 cameras, and is connected to the broker if $2 is "up".
# Fail if the service fails or the timeout expires.
wait_until_healthy() {
    local start_s=$SECONDS
    while sleep 1; [ "$(get_unit_property Result)" = success ]; do
        health
        if [ "$starting" = 0 ] && [ "$seeing" -ge "$1" ] && [[ $2 = down || $broker = up ]] &&
            [ $((SECONDS - start_s)) -ge 3 ]; then
            return 0
        fi
        [ $((SECONDS - start_s)) -lt $((starting ? STARTUP_TIMEOUT_S : HEALTH_TIMEOUT_S)) ] || return 1
    done
    return 1
}

# Delete the releases, parts and caches that neither `current` nor `previous` references.
remove_unused_parts() {
    local part_dir referenced_parts
    referenced_parts=$(
        readlink $INSTALL_DIR/current $INSTALL_DIR/previous
        cat $INSTALL_DIR/{current,previous}/parts 2>/dev/null
        true
    ) || true
    for part_dir in "$INSTALL_DIR"/{release,env,app,data}-*; do
        if [ -e "$part_dir" ] && ! grep -qxF "$(basename "$part_dir")" <<<"$referenced_parts"; then
            rm -rf "$part_dir" "${CACHE_DIR:?}/$(basename "$part_dir")"
        fi
    done
}

# Activate release $1, and roll back if it is less healthy than the running release.
# $2 is the new release's number of watchable cameras, or "force" to require no camera and no broker connection.
step_trial() {
    local old_release old_camera_count required_camera_count required_broker_state activation_method reload_error
    acquire_lock
    old_release=$(readlink $INSTALL_DIR/current || true)
    # The running release's script parses its own health file, so the format may differ between releases.
    read -r old_camera_count required_broker_state < <(
        [ -z "$old_release" ] || source "$INSTALL_DIR/$old_release/device.sh" inventory >/dev/null
        health
        echo "$seeing $broker"
    )
    if [ "$2" = force ]; then
        required_camera_count=0
        required_broker_state=down
    else
        required_camera_count=$((old_camera_count < $2 ? old_camera_count : $2))
    fi
    if activate_release "$1" && wait_until_healthy "$required_camera_count" "$required_broker_state"; then
        [ -z "$old_release" ] || [ "$old_release" = "$1" ] || replace_symlink previous "$old_release"
        remove_unused_parts
        echo "$activation_method, $(get_unit_property StatusText)"
        return
    fi
    local failure_reason="it did not become ready"
    if [ "$(get_unit_property ActiveState)" = active ]; then
        failure_reason="it was less healthy ($(get_unit_property StatusText))"
    fi
    reload_error=$(read_health_field refusal 2>/dev/null) || true
    [ -z "$reload_error" ] || failure_reason="the daemon rejected it (${reload_error%.})"
    if [ -n "$old_release" ]; then
        activate_release "$old_release" || systemctl restart stillwatch 2>/dev/null || true
        remove_unused_parts
        exit_with_error "The new release was rolled back: $failure_reason. The old one runs again. See make logs."
    fi
    systemctl disable --quiet --now stillwatch
    rm $INSTALL_DIR/current
    exit_with_error "The service was stopped: $failure_reason. See make logs."
}

# Run the `trial` step of release $1 in a transient unit, so that a lost connection cannot interrupt it.
step_switch() {
    local exit_status=0 output_file
    output_file=$(mktemp /run/stillwatch-trial.XXXXXX)
    systemd-run --quiet --wait --collect --property "StandardOutput=file:$output_file" --property StandardError=inherit \
        /bin/bash "$INSTALL_DIR/$1/device.sh" trial "$1" "$2" || exit_status=$?
    cat "$output_file"
    rm "$output_file"
    return $exit_status
}

step_rollback() {
    [ -e $INSTALL_DIR/previous ] || exit_with_error "There is no earlier release here. Deploy the one that you want."
    step_switch "$(readlink $INSTALL_DIR/previous)" force
}

step_status() {
    require_deployment
    [ "$(get_unit_property ActiveState)" = active ] ||
        exit_with_error "The service is $(get_unit_property ActiveState). See make logs."
    echo "$(readlink $INSTALL_DIR/current): $(get_unit_property StatusText)"
}

step_logs() { journalctl --unit stillwatch --lines 200 --no-pager --quiet; }

# Record to $RECORDINGS_DIR/$1. Only `discard` deletes the file, so make fetch can recover it after a lost connection.
step_record() {
    require_deployment
    # Releases without --privacy-digest do not apply privacy masks to recordings.
    if grep -q '"privacy": \[' $INSTALL_DIR/current/secrets/site.yaml 2>/dev/null || [[ $* = *--privacy-digest=* ]]; then
        grep -q -e --privacy-digest $INSTALL_DIR/current/device.sh ||
            exit_with_error "The release on the device cannot blank privacy masks in a recording. Run make deploy."
    fi
    setpriv --reuid stillwatch --regid stillwatch --init-groups mkdir -p $RECORDINGS_DIR
    # Use the running release's `as_service`, because the location of its secrets may differ.
    source $INSTALL_DIR/current/device.sh inventory >/dev/null
    as_service "$(realpath $INSTALL_DIR/current)" record --out "$RECORDINGS_DIR/$1" "${@:2}" 2>&1 ||
        [ -s "$RECORDINGS_DIR/$1" ]
}

step_confirm_view() {
    require_deployment
    grep -q ^step_confirm_view $INSTALL_DIR/current/device.sh ||
        exit_with_error "The release on the device cannot confirm a view. Run make deploy."
    source $INSTALL_DIR/current/device.sh inventory >/dev/null
    as_service "$(realpath $INSTALL_DIR/current)" confirm-view "$@"
}

# Print the verdicts in the history as JSON, or nothing if the release predates the history.
step_verdicts() {
    require_deployment
    grep -q ^step_verdicts $INSTALL_DIR/current/device.sh || return 0
    source $INSTALL_DIR/current/device.sh inventory >/dev/null
    as_service "$(realpath $INSTALL_DIR/current)" verdicts "$@"
}

# `send` and `fetch` write to stdout, because a full SD card has no space for a temporary copy.
step_send() { setpriv --reuid stillwatch cat "$RECORDINGS_DIR/$1"; }

step_discard() { setpriv --reuid stillwatch rm "$RECORDINGS_DIR/$1"; }

step_fetch() {
    [ -d $STATE_DIR/clips ] || exit_with_error "No clips are saved here. Turn on clips in the site file."
    # tar exits with status 1 if a clip grew while it was being read.
    setpriv --reuid stillwatch tar -c -C $STATE_DIR/clips . || [ $? = 1 ]
}

step_undeploy() {
    acquire_lock
    systemctl disable --quiet --now stillwatch 2>/dev/null || true
    rm -rf $UNIT_FILE $INSTALL_DIR $STATE_DIR $CACHE_DIR $RUNTIME_DIR
    systemctl daemon-reload
    systemctl reset-failed stillwatch 2>/dev/null || true
    ! id stillwatch &>/dev/null || userdel --force stillwatch
    echo removed
}

"step_$1" "${@:2}"
