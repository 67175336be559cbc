//! Objects for every target stand alone.

use ferrule_kernel::{Kernel, Scalar, Type, verify};
use ferrule_llvm::{Effort, compile};
use ferrule_program::{Backend, CPU_KERNEL_SYMBOL, ExecutableTarget, Format};
use object::{Object, ObjectSymbol};

use crate::host::{Formula, map_kernel};
use crate::instructions::{FLOATS, INTEGERS, for_each_instruction, formula_of};
use crate::maths::FUNCTIONS;

fn target(format: Format, features: &str) -> ExecutableTarget {
    let features = features.split_whitespace().map(str::to_owned).collect();
    ExecutableTarget { backend: Backend::Llvm, format, features }
}

fn check(name: &str, kernel: &Kernel) {
    verify(kernel).unwrap();
    let avx512 = "avx2 fma f16c avx512f avx512vl avx512bw avx512dq";
    let targets = [
        (Format::ElfAarch64, "neon"),
        (Format::ElfX86_64, "avx2 fma f16c"),
        (Format::ElfX86_64, avx512),
    ];
    for (format, features) in targets {
        for effort in [Effort::Quick, Effort::Full] {
            let bytes = compile(kernel, &target(format, features), effort).unwrap();
            let file = object::File::parse(&bytes[..]).unwrap();
            let globals: Vec<_> = file.symbols().filter(|symbol| symbol.is_global()).collect();
            let names: Vec<_> = globals.iter().map(|symbol| symbol.name().unwrap()).collect();
            assert_eq!(names, [CPU_KERNEL_SYMBOL], "{name} for {features} at {effort:?}");
        }
    }
}

fn check_formula(name: &str, ty: Type, formula: impl Formula) {
    check(name, &map_kernel(0, ty, 2, formula).0);
}

#[test]
fn instructions_need_no_other_symbol() {
    for lanes in [1, 8] {
        for scalar in INTEGERS.into_iter().chain(FLOATS) {
            for_each_instruction(scalar, |name, formula| {
                check_formula(name, scalar.lanes(lanes), formula)
            });
        }
    }
    for lanes in [1, 2, 4, 256] {
        let square = formula_of(|x| (x[0].to(Scalar::F32) * x[1].to(Scalar::F32)).to(Scalar::F16));
        check_formula("f16", Scalar::F16.lanes(lanes), square);
    }
}

#[test]
fn maths_needs_no_other_symbol() {
    for ty in
        [Scalar::F32.lanes(1), Scalar::F32.lanes(8), Scalar::F64.lanes(1), Scalar::F64.lanes(2)]
    {
        for function in &FUNCTIONS {
            check_formula(function.name, ty, formula_of(|x| (function.ours)(x[0], x[1])));
        }
    }
}

#[test]
fn memory_accesses_need_no_other_symbol() {
    for scalar in INTEGERS.into_iter().chain(FLOATS).chain([Scalar::F16]) {
        for lanes in [1, 2, 16] {
            let (ty, offsets, mask) =
                (scalar.lanes(lanes), Scalar::I32.lanes(lanes), Scalar::Bool.lanes(lanes));
            let text = format!(
                "%p:pointer = binding 0\n%i:{offsets} = load %p\n%j:{offsets} = lane_index
                 %m:{mask} = lt %i %j\n%x:{ty} = load %p %m\n%y:{ty} = gather %p %i %m
                 %zeros:{scalar}x256 = constant 0\nstore %p %zeros
                 scatter %p %i %x %m\nstore %p %y %m"
            );
            check(&ty.to_string(), &text.parse().unwrap());
        }
    }
}

#[test]
fn a_processor_without_the_basics_is_refused() {
    let error = compile(&Kernel::default(), &target(Format::ElfX86_64, "avx2"), Effort::Full);
    assert_eq!(
        error.unwrap_err().to_string(),
        "code for elf-x86_64 needs the processor feature fma"
    );
}
