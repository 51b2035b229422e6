// Package envbuild makes and removes named environments.
//
// Images and packages are hostile input, and none of their code runs on the
// host. An image is only unpacked. pip and npm run in a sandbox whose only way
// out is package mirror, and hand back what they installed as an archive.
//
// An environment is built in a hidden folder, tried in a sandbox, moved to a
// folder of its own, and only then named by its record:
//
//	DIR/.build-ID/             a build; its maker holds a lock on it
//	DIR/NAME/environment.json  the record
//	DIR/NAME/v-ID/             the files of one version: root/, or venv/ and npm/
package envbuild
