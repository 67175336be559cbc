//! A stand-in for AMD's `libamdhip64`, for tests: the calls that Ferrule makes, on simulated GPUs
//! that interpret code objects. It holds what is HIP's own; the rest is in
//! `ferrule-stand-in-machine`.

#[macro_use]
mod devices;
mod work;

const HIPBLAS: ferrule_stand_in_machine::Constants = ferrule_stand_in_machine::Constants {
    transposes: [0, 1],
    transposed: [111, 112],
    batch: [0, 1],
    compute: [2, 6, 7],
    alignments: None,
};

ferrule_stand_in_machine::product_exports!("hipblasLt", HIPBLAS, devices::current);
ferrule_stand_in_machine::collective_exports!(devices::current);
