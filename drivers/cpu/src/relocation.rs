//! The relocations of position-independent code in the small code model.

use ferrule_program::Format;
use object::elf;

/// The word at address `place`, made to refer to `target`.
pub fn relocate(
    format: Format,
    kind: u32,
    word: u32,
    place: u64,
    target: u64,
) -> Result<u32, String> {
    let distance = target.wrapping_sub(place) as i64;
    let signed = |value: i64, bits: u32| match (-1 << (bits - 1)..1 << (bits - 1)).contains(&value)
    {
        true => Ok(value as u32),
        false => Err(format!("a relocation of type {kind} is out of range")),
    };
    let insert = |word: u32, value: u32, bits: u32, shift: u32| {
        let mask = ((1 << bits) - 1) << shift;
        word & !mask | (value << shift) & mask
    };
    let page_offset = |scale: u32| match target.is_multiple_of(1 << scale) {
        true => Ok(insert(word, (target as u32 & 0xfff) >> scale, 12, 10)),
        false => Err(format!("a relocation of type {kind} is misaligned")),
    };
    let split = |value: u32| insert(insert(word, value, 2, 29), value >> 2, 19, 5);
    match (format, kind) {
        (Format::ElfX86_64, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32)
        | (Format::ElfAarch64, elf::R_AARCH64_PREL32) => signed(distance, 32),
        (Format::ElfAarch64, elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26) => {
            Ok(insert(word, signed(distance >> 2, 26)?, 26, 0))
        }
        (Format::ElfAarch64, elf::R_AARCH64_ADR_PREL_LO21) => signed(distance, 21).map(split),
        (Format::ElfAarch64, elf::R_AARCH64_ADR_PREL_PG_HI21) => {
            signed((target >> 12) as i64 - (place >> 12) as i64, 21).map(split)
        }
        (Format::ElfAarch64, elf::R_AARCH64_ADD_ABS_LO12_NC)
        | (Format::ElfAarch64, elf::R_AARCH64_LDST8_ABS_LO12_NC) => page_offset(0),
        (Format::ElfAarch64, elf::R_AARCH64_LDST16_ABS_LO12_NC) => page_offset(1),
        (Format::ElfAarch64, elf::R_AARCH64_LDST32_ABS_LO12_NC) => page_offset(2),
        (Format::ElfAarch64, elf::R_AARCH64_LDST64_ABS_LO12_NC) => page_offset(3),
        (Format::ElfAarch64, elf::R_AARCH64_LDST128_ABS_LO12_NC) => page_offset(4),
        _ => Err(format!("relocation type {kind} is not supported")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arm(kind: u32, word: u32, target: u64) -> Result<u32, String> {
        relocate(Format::ElfAarch64, kind, word, 0x10_0ff0, target)
    }

    /// The expected words are an assembler's, for the instructions beside them.
    #[test]
    fn aarch64_immediates_land_in_their_fields() {
        // adrp x8, #0x7000; adrp x8, #-0x1000
        assert_eq!(arm(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 0x10_7010), Ok(0xf000_0028));
        assert_eq!(arm(elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0008, 0xf_fff0), Ok(0xf0ff_ffe8));
        // add x8, x8, #0xabc; ldr q0, [x8, #0xab0]; ldr s0, [x8, #0xabc]
        assert_eq!(arm(elf::R_AARCH64_ADD_ABS_LO12_NC, 0x9100_0108, 0x7abc), Ok(0x912a_f108));
        assert_eq!(arm(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0x3dc0_0100, 0x7ab0), Ok(0x3dc2_ad00));
        assert_eq!(arm(elf::R_AARCH64_LDST32_ABS_LO12_NC, 0xbd40_0100, 0x7abc), Ok(0xbd4a_bd00));
        // bl #-16
        assert_eq!(arm(elf::R_AARCH64_CALL26, 0x9400_0000, 0x10_0fe0), Ok(0x97ff_fffc));
    }

    #[test]
    fn what_cannot_be_encoded_is_refused() {
        assert!(arm(elf::R_AARCH64_LDST128_ABS_LO12_NC, 0, 8).unwrap_err().contains("misaligned"));
        assert!(arm(elf::R_AARCH64_CALL26, 0, 1 << 30).unwrap_err().contains("out of range"));
        assert!(arm(elf::R_AARCH64_ADR_GOT_PAGE, 0, 0).unwrap_err().contains("not supported"));
    }
}
