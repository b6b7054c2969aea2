//! The byte formats of x86-64: the REX, VEX and EVEX prefixes, and the operands that follow an opcode.

/// The operand that may be in memory.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Register(u8),
    /// `[base + index + offset]`.
    Memory {
        base: u8,
        index: Option<u8>,
        offset: i32,
    },
}

impl Place {
    pub(super) fn at(base: u8, offset: usize) -> Self {
        Self::Memory { base, index: None, offset: offset as i32 }
    }

    /// The bits that extend its register numbers: X, and then B.
    fn extensions(self) -> u8 {
        match self {
            Self::Register(register) => register >> 3,
            Self::Memory { base, index, .. } => (index.unwrap_or(0) >> 3) << 1 | base >> 3,
        }
    }
}

/// An opcode's mandatory prefix, by its number in VEX and EVEX.
#[derive(Clone, Copy)]
pub(super) enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Map {
    X0F = 1,
    X0F38,
    X0F3A,
}

/// A vector instruction without its operands.
#[derive(Clone, Copy)]
pub(super) struct Opcode {
    pub(super) prefix: Prefix,
    pub(super) map: Map,
    pub(super) byte: u8,
    pub(super) w: bool,
    pub(super) is_evex: bool,
    pub(super) vector_bytes: usize,
    /// The rest is for EVEX. It scales a short offset by the bytes that the instruction touches.
    pub(super) memory_bytes: usize,
    pub(super) broadcasts: bool,
    /// A mask register, or 0 for none.
    pub(super) mask: u8,
    /// Whether lanes outside the mask become 0.
    pub(super) zeroes: bool,
}

#[derive(Default)]
pub(super) struct Encoder(pub(super) Vec<u8>);

impl Encoder {
    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// An instruction on general registers of 64 bits. `register` may be an extension of the opcode.
    pub(super) fn general(&mut self, opcode: u8, register: u8, place: Place) {
        self.bytes(&[0x48 | (register >> 3) << 2 | place.extensions(), opcode]);
        self.operands(register, place, 1);
    }

    /// `prefetcht0`.
    pub(super) fn prefetch(&mut self, place: Place) {
        self.bytes(&[0x40 | place.extensions(), 0x0f, 0x18]);
        self.operands(1, place, 1);
    }

    /// `second` is the register in the prefix, and 0 where the instruction has none.
    pub(super) fn vector(&mut self, opcode: Opcode, register: u8, second: u8, place: Place) {
        let Opcode { prefix, map, byte, w, .. } = opcode;
        // The prefixes hold register numbers inverted.
        let extensions = (!((register >> 3 & 1) << 2 | place.extensions()) & 7) << 5;
        let middle = u8::from(w) << 7 | (!second & 15) << 3 | prefix as u8;
        let length = (opcode.vector_bytes / 32) as u8;
        if opcode.is_evex {
            let last = u8::from(opcode.zeroes) << 7 | length << 5 | u8::from(opcode.broadcasts) << 4 | opcode.mask;
            self.bytes(&[
                0x62,
                extensions | (!register & 16) | map as u8,
                middle | 4,
                last | (!second & 16) >> 1,
                byte,
            ]);
        } else if map == Map::X0F && !w && place.extensions() == 0 {
            self.bytes(&[0xc5, (extensions & 0x80) | middle | length << 2, byte]);
        } else {
            self.bytes(&[0xc4, extensions | map as u8, middle | length << 2, byte]);
        }
        self.operands(register, place, if opcode.is_evex { opcode.memory_bytes as i32 } else { 1 });
    }

    /// The ModRM byte, and any SIB byte and offset.
    fn operands(&mut self, register: u8, place: Place, scale: i32) {
        let register = (register & 7) << 3;
        let (base, index, offset) = match place {
            Place::Register(other) => return self.bytes(&[0xc0 | register | (other & 7)]),
            Place::Memory { base, index, offset } => (base & 7, index, offset),
        };
        let short = i8::try_from(offset / scale).ok().filter(|_| offset % scale == 0);
        // With no offset, the number of rbp and r13 would mean an absolute address.
        let (mode, offset): (u8, &[u8]) = match short {
            Some(0) if base != 5 => (0, &[]),
            Some(short) => (0x40, &short.to_le_bytes()),
            None => (0x80, &offset.to_le_bytes()),
        };
        // The number of rsp and r12 announces a SIB byte, and there it means no index.
        if index.is_some() || base == 4 {
            self.bytes(&[mode | register | 4, (index.unwrap_or(4) & 7) << 3 | base]);
        } else {
            self.bytes(&[mode | register | base]);
        }
        self.bytes(offset);
    }

    /// `opcode` is 0x50 to push, and 0x58 to pop.
    pub(super) fn stack(&mut self, opcode: u8, register: u8) {
        if register >= 8 {
            self.bytes(&[0x41]);
        }
        self.bytes(&[opcode | (register & 7)]);
    }

    /// A jump or a call, which [`aim`](Self::aim) completes.
    pub(super) fn jump(&mut self, opcode: &[u8]) -> usize {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        self.0.len()
    }

    pub(super) fn aim(&mut self, jump: usize, target: usize) {
        self.0[jump - 4..jump].copy_from_slice(&(target as i32 - jump as i32).to_le_bytes());
    }

    pub(super) fn aim_here(&mut self, jump: usize) {
        self.aim(jump, self.0.len());
    }
}
