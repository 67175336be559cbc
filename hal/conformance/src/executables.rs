//! Variants, and the loading of code.

use ferrule_hal::Command;
use ferrule_program::{Executable, Format, Variant};

use crate::{Kernel, Subject};

/// The subject's variant, told apart by its number of kernels.
fn variant(subject: &Subject, kernels: usize, features: &[&str]) -> Variant {
    let mut variant = subject.kernels.variants[0].clone();
    variant.kernels.truncate(kernels);
    variant.condition.features = features.iter().map(|name| name.to_string()).collect();
    variant
}

fn in_another_format(mut variant: Variant) -> Variant {
    let is_x86 = variant.target.format == Format::ElfX86_64;
    variant.target.format = if is_x86 { Format::ElfAarch64 } else { Format::ElfX86_64 };
    variant
}

pub fn the_first_variant_that_holds_is_loaded(subject: &Subject) {
    let best = &subject.device.target().executable_targets[0];
    let all: Vec<&str> = best.features.iter().map(String::as_str).collect();
    let variants = vec![
        in_another_format(variant(subject, 1, &[])),
        variant(subject, 2, &[&all[..], &["imaginary"]].concat()),
        variant(subject, 3, &all),
        variant(subject, 4, &[]),
    ];
    let loaded = subject.device.load_executable(&Executable { variants }).unwrap();
    assert_eq!((loaded.kernel_count(), loaded.target()), (3, &subject.kernels.variants[0].target));
}

pub fn a_refusal_names_what_is_missing(subject: &Subject) {
    let foreign = in_another_format(variant(subject, 1, &[]));
    let format = foreign.target.format.to_string();
    let variants = vec![foreign, variant(subject, 1, &["imaginary"])];
    let error = subject.device.load_executable(&Executable { variants }).err().unwrap();
    assert!(error.message().contains(&format) && error.message().contains("imaginary"), "{error}");
    assert!(subject.device.load_executable(&Executable::default()).is_err());
}

pub fn damaged_code_is_an_error(subject: &Subject) {
    let intact = &subject.kernels.variants[0].kernels[0];
    for length in [0, 3, intact.object.len() / 2] {
        let mut damaged = variant(subject, 1, &[]);
        damaged.kernels[0].object = intact.object[..length].into();
        let loaded = subject.device.load_executable(&Executable { variants: vec![damaged] });
        assert!(loaded.err().unwrap().message().contains(&intact.name));
    }
}

pub fn kernels_read_their_constant_data(subject: &Subject) {
    let primes = || vec![Command::Dispatch(subject.dispatch(Kernel::Primes, [9, 1, 1], &[0], &[]))];
    assert_eq!(subject.apply(&[0_u32; 9], &[(0, 9)], primes), [2, 3, 5, 7, 11, 13, 17, 19, 2]);
}
