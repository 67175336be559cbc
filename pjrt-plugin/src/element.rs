//! Element types in the numbering of PJRT and of the XLA FFI.

use ferrule_hal::Result;
use ferrule_program::ElementType;
use pjrt_sys::ffi::*;
use pjrt_sys::*;

use crate::error::unimplemented;

const CODES: [(ElementType, PJRT_Buffer_Type, XLA_FFI_DataType); 33] = {
    use ElementType::*;
    [
        (F32, PJRT_Buffer_Type_F32, XLA_FFI_DataType_F32),
        (I32, PJRT_Buffer_Type_S32, XLA_FFI_DataType_S32),
        (Bool, PJRT_Buffer_Type_PRED, XLA_FFI_DataType_PRED),
        (U32, PJRT_Buffer_Type_U32, XLA_FFI_DataType_U32),
        (F64, PJRT_Buffer_Type_F64, XLA_FFI_DataType_INVALID),
        (I64, PJRT_Buffer_Type_S64, XLA_FFI_DataType_S64),
        (Bf16, PJRT_Buffer_Type_BF16, XLA_FFI_DataType_BF16),
        (F16, PJRT_Buffer_Type_F16, XLA_FFI_DataType_F16),
        (I1, PJRT_Buffer_Type_S1, XLA_FFI_DataType_S1),
        (I2, PJRT_Buffer_Type_S2, XLA_FFI_DataType_S2),
        (I4, PJRT_Buffer_Type_S4, XLA_FFI_DataType_S4),
        (I8, PJRT_Buffer_Type_S8, XLA_FFI_DataType_S8),
        (I16, PJRT_Buffer_Type_S16, XLA_FFI_DataType_S16),
        (U1, PJRT_Buffer_Type_U1, XLA_FFI_DataType_U1),
        (U2, PJRT_Buffer_Type_U2, XLA_FFI_DataType_U2),
        (U4, PJRT_Buffer_Type_U4, XLA_FFI_DataType_U4),
        (U8, PJRT_Buffer_Type_U8, XLA_FFI_DataType_U8),
        (U16, PJRT_Buffer_Type_U16, XLA_FFI_DataType_U16),
        (U64, PJRT_Buffer_Type_U64, XLA_FFI_DataType_U64),
        (C64, PJRT_Buffer_Type_C64, XLA_FFI_DataType_C64),
        (C128, PJRT_Buffer_Type_C128, XLA_FFI_DataType_C128),
        (Token, PJRT_Buffer_Type_TOKEN, XLA_FFI_DataType_TOKEN),
        (F4E2M1Fn, PJRT_Buffer_Type_F4E2M1FN, XLA_FFI_DataType_F4E2M1FN),
        (F6E2M3Fn, PJRT_Buffer_Type_F6E2M3FN, XLA_FFI_DataType_INVALID),
        (F6E3M2Fn, PJRT_Buffer_Type_F6E3M2FN, XLA_FFI_DataType_INVALID),
        (F8E3M4, PJRT_Buffer_Type_F8E3M4, XLA_FFI_DataType_F8E3M4),
        (F8E4M3, PJRT_Buffer_Type_F8E4M3, XLA_FFI_DataType_F8E4M3),
        (F8E4M3Fn, PJRT_Buffer_Type_F8E4M3FN, XLA_FFI_DataType_F8E4M3FN),
        (F8E4M3Fnuz, PJRT_Buffer_Type_F8E4M3FNUZ, XLA_FFI_DataType_F8E4M3FNUZ),
        (F8E4M3B11Fnuz, PJRT_Buffer_Type_F8E4M3B11FNUZ, XLA_FFI_DataType_F8E4M3B11FNUZ),
        (F8E5M2, PJRT_Buffer_Type_F8E5M2, XLA_FFI_DataType_F8E5M2),
        (F8E5M2Fnuz, PJRT_Buffer_Type_F8E5M2FNUZ, XLA_FFI_DataType_F8E5M2FNUZ),
        (F8E8M0Fnu, PJRT_Buffer_Type_F8E8M0FNU, XLA_FFI_DataType_F8E8M0FNU),
    ]
};

pub fn from_pjrt(code: PJRT_Buffer_Type) -> Result<ElementType> {
    let row = CODES.iter().find(|row| row.1 == code);
    row.map(|row| row.0).ok_or_else(|| unimplemented(format!("element type {code} is unknown")))
}

pub fn to_pjrt(element: ElementType) -> PJRT_Buffer_Type {
    CODES.iter().find(|row| row.0 == element).map_or(PJRT_Buffer_Type_INVALID, |row| row.1)
}

pub fn to_ffi(element: ElementType) -> XLA_FFI_DataType {
    CODES.iter().find(|row| row.0 == element).map_or(XLA_FFI_DataType_INVALID, |row| row.2)
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_element_type_has_its_own_code() {
        for element in ElementType::iter() {
            assert_eq!(from_pjrt(to_pjrt(element)), Ok(element));
        }
    }
}
