//! A stand-in for NVIDIA's `libcuda`, for tests: the calls that Ferrule makes, on simulated GPUs
//! that interpret PTX. It holds what is CUDA's own; the rest is in `ferrule-stand-in-machine`.

#[macro_use]
mod context;
mod devices;
mod work;

const CUBLAS: ferrule_stand_in_machine::Constants = ferrule_stand_in_machine::Constants {
    transposes: [3, 4],
    transposed: [0, 1],
    batch: [5, 6],
    compute: [68, 77, 70],
    alignments: Some([5, 6, 8]),
};

ferrule_stand_in_machine::product_exports!("cublasLt", CUBLAS, context::current);
ferrule_stand_in_machine::collective_exports!(context::current);
