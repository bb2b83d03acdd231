# shellcheck shell=bash
# What the scripts share. Source it from the repository's root.

# What Qt and napari's canvas need on a Debian or Ubuntu without a desktop.
SCREEN_PACKAGES=(
    xvfb xauth xdotool fonts-dejavu-core libdbus-1-3 libegl1 libfontconfig1 libgl1
    libgl1-mesa-dri libglib2.0-0 libglx-mesa0 libxkbcommon-x11-0
    libxcb-{cursor0,icccm4,image0,keysyms1,randr0,render-util0,shape0,xfixes0}
)

say() {
    printf '\n== %s\n' "$*" >&2
}

fail() {
    printf '%s\n' "$*" >&2
    exit 1
}

find_python() {
    local name
    for name in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    fail "Python 3.11 or later is needed. Install it, or name it: PYTHON=/path/to/python $0"
}

activate() {
    unset PYTHONDONTWRITEBYTECODE # or each process would compile its libraries again
    export VIRTUAL_ENV=$1
    export PATH="$1/bin:$1/Scripts:$PATH"
}

# use_environment DIR PIP_ARGUMENTS...: activate DIR, having installed into it if what the
# project asks for has changed, or the clone has moved.
use_environment() {
    local environment=$PWD/$1 wanted python
    shift
    wanted=$({ cat pyproject.toml napari.yaml && echo "$PWD" "$@"; } | cksum)
    if [[ $(cat "$environment/installed" 2>/dev/null) == "$wanted" ]]; then
        activate "$environment"
        return
    fi
    say "Installing into $environment, which takes a few minutes"
    if ! grep -qsF "$environment" "$environment/pyvenv.cfg"; then
        python=$(find_python)
        "$python" -m venv --clear "$environment"
    fi
    activate "$environment"
    python -m pip install -qq --upgrade 'pip>=25.1' # for dependency groups
    python -m pip install -qq --no-compile "$@"
    echo "$wanted" >"$environment/installed"
}

install_screen() {
    command -v apt-get >/dev/null || return 0
    local install=(apt-get install --yes --no-install-recommends --no-upgrade) root=() plan
    if plan=$("${install[@]}" --simulate "${SCREEN_PACKAGES[@]}" 2>/dev/null) &&
        [[ $plan != *$'\nInst '* ]]; then
        return
    fi
    if [[ -n ${DISPLAY:-} ]]; then
        say "For tests on a virtual screen, install with apt-get: ${SCREEN_PACKAGES[*]}"
        return
    fi
    say "There is no display. Installing a virtual screen with apt-get: ${SCREEN_PACKAGES[*]}"
    [[ $EUID == 0 ]] || root=(sudo)
    "${root[@]}" apt-get update --quiet
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" --quiet "${SCREEN_PACKAGES[@]}"
}

# Prefers a virtual screen to a real one, because a test moves the mouse.
with_screen() {
    if [[ $OSTYPE != linux* ]]; then
        "$@"
    elif command -v xvfb-run >/dev/null; then
        env -u WAYLAND_DISPLAY QT_QPA_PLATFORM=xcb \
            xvfb-run --auto-servernum --server-args='-screen 0 1920x1080x24' "$@"
    elif [[ -n ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]]; then
        "$@"
    else
        fail "napari needs a display. Install Xvfb (xvfb-run), xdotool and Mesa's OpenGL."
    fi
}
