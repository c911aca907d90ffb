.macro fadd.ps d, a, b, rm=dyn; .insn r 0x7b, .L_\rm, 0x00, \d, \a, \b; .endm
.macro fsub.ps d, a, b, rm=dyn; .insn r 0x7b, .L_\rm, 0x04, \d, \a, \b; .endm
.macro fmul.ps d, a, b, rm=dyn; .insn r 0x7b, .L_\rm, 0x08, \d, \a, \b; .endm
.macro fmadd.ps d, a, b, c, rm=dyn; .insn r4 0x5b, .L_\rm, 0, \d, \a, \b, \c; .endm
.macro fmsub.ps d, a, b, c, rm=dyn; .insn r4 0x5b, .L_\rm, 1, \d, \a, \b, \c; .endm
.macro fnmsub.ps d, a, b, c, rm=dyn; .insn r4 0x5b, .L_\rm, 2, \d, \a, \b, \c; .endm
.macro fmax.ps d, a, b; .insn r 0x7b, 1, 0x14, \d, \a, \b; .endm
.macro fsgnj.ps d, a, b; .insn r 0x7b, 0, 0x10, \d, \a, \b; .endm
.macro fsgnjn.ps d, a, b; .insn r 0x7b, 1, 0x10, \d, \a, \b; .endm
.macro fsgnjx.ps d, a, b; .insn r 0x7b, 2, 0x10, \d, \a, \b; .endm
.macro fle.ps d, a, b; .insn r 0x7b, 0, 0x50, \d, \a, \b; .endm
.macro flt.ps d, a, b; .insn r 0x7b, 1, 0x50, \d, \a, \b; .endm
.macro feq.ps d, a, b; .insn r 0x7b, 2, 0x50, \d, \a, \b; .endm
.macro fclass.ps d, a; .insn r 0x7b, 1, 0x70, \d, \a, x0; .endm
.macro fround.ps d, a, rm=dyn; .insn r 0x7b, .L_\rm, 0x2c, \d, \a, x1; .endm
.macro flog.ps d, a; .insn r 0x7b, 0, 0x2c, \d, \a, x3; .endm
.macro fexp.ps d, a; .insn r 0x7b, 0, 0x2c, \d, \a, x4; .endm
.macro frcp.ps d, a; .insn r 0x7b, 0, 0x2c, \d, \a, x7; .endm
.macro fcvt.pw.ps d, a, rm=dyn; .insn r 0x7b, .L_\rm, 0x60, \d, \a, x0; .endm
.macro fcvt.ps.pw d, a, rm=dyn; .insn r 0x7b, .L_\rm, 0x68, \d, \a, x0; .endm
.macro fcvt.ps.f16 d, a; .insn r 0x7b, 0, 0x68, \d, \a, x10; .endm
.macro fcvt.f16.ps d, a; .insn r 0x7b, 0, 0x6c, \d, \a, x9; .endm
.macro fswizz.ps d, a, n; .insn i 0x7b, \n & 7, \d, \a, -0x1a0 + (\n >> 3); .endm
.macro fmvz.x.ps d, a, n; .insn r 0x7b, 0, 0x70, \d, \a, x\n; .endm
.macro fmvs.x.ps d, a, n; .insn r 0x7b, 2, 0x70, \d, \a, x\n; .endm
.macro fadd.pi d, a, b; .insn r 0x7b, 0, 0x03, \d, \a, \b; .endm
.macro fsub.pi d, a, b; .insn r 0x7b, 0, 0x07, \d, \a, \b; .endm
.macro fmul.pi d, a, b; .insn r 0x7b, 0, 0x0b, \d, \a, \b; .endm
.macro fand.pi d, a, b; .insn r 0x7b, 7, 0x03, \d, \a, \b; .endm
.macro for.pi d, a, b; .insn r 0x7b, 6, 0x03, \d, \a, \b; .endm
.macro fxor.pi d, a, b; .insn r 0x7b, 4, 0x03, \d, \a, \b; .endm
.macro fnot.pi d, a; .insn r 0x7b, 2, 0x03, \d, \a, x0; .endm
.macro fsll.pi d, a, b; .insn r 0x7b, 1, 0x03, \d, \a, \b; .endm
.macro fsrl.pi d, a, b; .insn r 0x7b, 5, 0x03, \d, \a, \b; .endm
.macro fsra.pi d, a, b; .insn r 0x7b, 5, 0x07, \d, \a, \b; .endm
.macro fslli.pi d, a, n; .insn r 0x7b, 1, 0x27, \d, \a, x\n; .endm
.macro fsrli.pi d, a, n; .insn r 0x7b, 5, 0x27, \d, \a, x\n; .endm
.macro fsrai.pi d, a, n; .insn r 0x7b, 7, 0x27, \d, \a, x\n; .endm
.macro fmin.pi d, a, b; .insn r 0x7b, 0, 0x17, \d, \a, \b; .endm
.macro fmax.pi d, a, b; .insn r 0x7b, 1, 0x17, \d, \a, \b; .endm
.macro fmaxu.pi d, a, b; .insn r 0x7b, 3, 0x17, \d, \a, \b; .endm
.macro fle.pi d, a, b; .insn r 0x7b, 0, 0x53, \d, \a, \b; .endm
.macro flt.pi d, a, b; .insn r 0x7b, 1, 0x53, \d, \a, \b; .endm
.macro feq.pi d, a, b; .insn r 0x7b, 2, 0x53, \d, \a, \b; .endm
.macro fsetm.pi d, a; .4byte 0xa600407b | .L_\d << 7 | .L_\a << 15; .endm
.macro mov.m.x d, a, n; .4byte 0x5600007b | .L_\d << 7 | .L_\a << 15 | (\n & 7) << 12 | (\n >> 3) << 20; .endm
.macro mova.x.m d; .insn r 0x7b, 0, 0x6b, \d, x0, x0; .endm
.macro fcmov.ps d, a, b, c; .4byte 0x0400203f | .L_\d << 7 | .L_\a << 15 | .L_\b << 20 | .L_\c << 27; .endm
.macro faddi.pi d, a, n; .4byte 0x0400003f | .L_\d << 7 | .L_\a << 15 | (\n & 31) << 20 | (\n & 992) << 22; .endm
.macro fandi.pi d, a, n; .4byte 0x0400103f | .L_\d << 7 | .L_\a << 15 | (\n & 31) << 20 | (\n & 992) << 22; .endm
.macro fbci.pi d, n; .4byte 0x5f | .L_\d << 7 | (\n & 0xfffff) << 12; .endm
.macro fbci.ps d, n; .4byte 0x1f | .L_\d << 7 | \n << 12; .endm
.macro fbcx.ps d, a; .insn r 0x0b, 3, 0x00, \d, \a, x0; .endm
.macro fbc.ps d, place; .insn i 0x0b, 0, \d, \place; .endm
.macro flw.ps d, place; .insn i 0x0b, 2, \d, \place; .endm
.macro fsw.ps a, place; .insn s 0x0b, 6, \a, \place; .endm
.macro flq2 d, place; .insn i 0x07, 5, \d, \place; .endm
.macro fsq2 a, place; .insn s 0x27, 5, \a, \place; .endm
.macro flwg.ps d, base; .insn r 0x0b, 7, 0x09, \d, \base, x0; .endm
.macro fswg.ps a, base; .insn r 0x0b, 7, 0x29, \a, \base, x0; .endm
.macro fgb.ps d, offsets, base; .insn r 0x0b, 1, 0x24, \d, \offsets, \base; .endm
.macro fgh.ps d, offsets, base; .insn r 0x0b, 1, 0x28, \d, \offsets, \base; .endm
.macro fgw.ps d, offsets, base; .insn r 0x0b, 1, 0x30, \d, \offsets, \base; .endm
.macro fgbg.ps d, offsets, base; .insn r 0x0b, 7, 0x41, \d, \offsets, \base; .endm
.macro fghg.ps d, offsets, base; .insn r 0x0b, 7, 0x45, \d, \offsets, \base; .endm
.macro fgwg.ps d, offsets, base; .insn r 0x0b, 7, 0x49, \d, \offsets, \base; .endm
.macro fscb.ps a, offsets, base; .insn r 0x0b, 1, 0x64, \a, \offsets, \base; .endm
.macro fsch.ps a, offsets, base; .insn r 0x0b, 1, 0x68, \a, \offsets, \base; .endm
.macro fscw.ps a, offsets, base; .insn r 0x0b, 1, 0x70, \a, \offsets, \base; .endm
.macro fscbg.ps a, offsets, base; .insn r 0x0b, 7, 0x61, \a, \offsets, \base; .endm
.macro fschg.ps a, offsets, base; .insn r 0x0b, 7, 0x65, \a, \offsets, \base; .endm
.macro fscwg.ps a, offsets, base; .insn r 0x0b, 7, 0x69, \a, \offsets, \base; .endm
.macro sbg a, base; .insn r 0x3b, 3, 0x09, x0, \base, \a; .endm
.macro shg a, base; .insn r 0x3b, 3, 0x0d, x0, \base, \a; .endm
.macro amoswapg.w d, a, base; .insn r 0x3b, 2, 0x05, \d, \base, \a; .endm
.macro amoswapg.d d, a, base; .insn r 0x3b, 3, 0x05, \d, \base, \a; .endm
