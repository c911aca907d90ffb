#!/bin/sh
# quick-cc.sh FOLDER: puts there a `cc` that has <immintrin.h> precompiled, since parsing that is most of the time that a
# small kernel takes to build. It also takes less care over registers and addresses, and at -O1 leaves out the passes
# on loops, which are most of the time of a large one. It does nothing unless cc is GCC for x86-64. Tests that name a
# compiler do without it.
set -eu
folder=$1
[ ! -x "$folder/cc" ] || exit 0
macros=$(cc -dM -E - </dev/null)
case $macros in *__clang__*) exit 0 ;; *__x86_64__*) ;; *) exit 0 ;; esac

mkdir -p "$folder/intrinsics.h.gch"
ln -sf "$(command -v cc)" "$folder/gcc-itself"
echo '#include <immintrin.h>' >"$folder/intrinsics.h"
for level in O0 O1 O2; do cc "-$level" -fPIC -x c-header "$folder/intrinsics.h" -o "$folder/intrinsics.h.gch/$level"; done
cat >"$folder/cc" <<'END'
#!/bin/sh
set -- -fno-ivopts -fno-schedule-insns2 -fira-region=one --param ira-max-conflict-table-size=1 "$@"
case " $* " in *' -O1 '*) set -- -fno-tree-loop-optimize -fno-move-loop-invariants "$@" ;; esac
for word; do
  case $word in
  *.c) if grep -qs '^#include <immintrin.h>' "$word"; then set -- -include "${0%/*}/intrinsics.h" "$@" && break; fi ;;
  esac
done
exec "$(readlink "${0%/*}/gcc-itself")" "$@"
END
chmod +x "$folder/cc"
