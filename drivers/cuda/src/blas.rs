//! cuBLASLt's names and constants.

use cudarc::cublaslt::sys::cublasComputeType_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::cublasLtReductionScheme_t::*;
use ferrule_program::GPU_BINDING_ALIGNMENT;
use ferrule_stream::Dialect;

pub static DIALECT: Dialect = Dialect {
    prefix: "cublasLt",
    files: || ["libcublasLt.so.13", "libcublasLt.so.12"].map(Into::into).into(),
    transposes: [CUBLASLT_MATMUL_DESC_TRANSA as u32, CUBLASLT_MATMUL_DESC_TRANSB as u32],
    transposed: [0, 1],
    batch: [
        CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as u32,
        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as u32,
    ],
    compute: [
        CUBLAS_COMPUTE_32F as u32,
        CUBLAS_COMPUTE_32F_FAST_TF32 as u32,
        CUBLAS_COMPUTE_64F as u32,
    ],
    workspace: CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES as u32,
    preferences: &[
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES as u32, GPU_BINDING_ALIGNMENT as u32),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES as u32, GPU_BINDING_ALIGNMENT as u32),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES as u32, GPU_BINDING_ALIGNMENT as u32),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES as u32, GPU_BINDING_ALIGNMENT as u32),
        // The other schemes would round partial sums to the result's type.
        (
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK as u32,
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32,
        ),
    ],
};
