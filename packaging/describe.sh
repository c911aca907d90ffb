#!/bin/sh
# describe.sh cmake|pkg-config VERSION BINDIR LIBDIR INCLUDEDIR DATADIR SHARED-LIBRARY: prints where ckgen is installed,
# in the form that that tool reads.
set -eu
version=$2 bindir=$3 libdir=$4 includedir=$5 datadir=$6 shared_library=$7

if [ "$1" = cmake ]; then
  printf 'set(%s [==[%s]==])\n' version "$version" bindir "$bindir" libdir "$libdir" includedir "$includedir" \
    datadir "$datadir" shared_library "$shared_library"
  exit
fi

printf '%s=%s\n' ckgen "$bindir/ckgen" libdir "$libdir" includedir "$includedir" | sed "s/[ \\\\\"'#]/\\\\&/g"
cat <<END

Name: ckrt
Description: The runtime of the ckgen kernel compiler
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir} -lckrt
Libs.private: -lm -ldl -pthread
END
