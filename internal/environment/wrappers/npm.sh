# Outside a project npm would climb to /node_modules, which is read-only, and install there.
case ${1-} in
install | i | add)
	folder=$PWD
	while [ -n "$folder" ] && [ ! -e "$folder/package.json" ] && [ ! -e "$folder/node_modules" ]; do folder=${folder%/*}; done
	[ -n "$folder" ] || mkdir node_modules
	;;
esac
exec "$program" "$@"
