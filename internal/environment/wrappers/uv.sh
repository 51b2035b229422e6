# The environment is read-only, so uv must not take it for the active one.
[ "${VIRTUAL_ENV-}" = "$venv" ] && unset VIRTUAL_ENV
[ "${CONDA_PREFIX-}" = "$conda" ] && unset CONDA_PREFIX

has_target() {
	for argument; do
		case $argument in
		--system) return 1 ;;
		-p | --python | --python=* | -t | --target | --target=* | --prefix | --prefix=* | --directory | --directory=* | -h | --help) return 0 ;;
		esac
	done
	folder=$PWD
	while [ -n "$folder" ] && [ ! -e "$folder/.venv" ]; do folder=${folder%/*}; done
	[ -n "$folder${VIRTUAL_ENV-}${CONDA_PREFIX-}${UV_PYTHON-}" ]
}

case "${1-} ${2-}" in
"pip install" | "pip uninstall" | "pip list" | "pip freeze" | "pip show") has_target "$@" && exec "$program" "$@" ;;
*) exec "$program" "$@" ;;
esac

# uv cannot add to a read-only Python: with a prefix, it would install second copies of that one's packages.
echo "sealbox: no virtual environment is in use, so pip does this" >&2
verb=$2
shift 2
for argument; do
	shift
	[ "$argument" = --system ] || set -- "$@" "$argument"
done
[ "$verb" = uninstall ] && set -- --yes "$@"
exec "$python" -m pip "$verb" "$@"
