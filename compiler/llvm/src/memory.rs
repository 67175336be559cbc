//! Spells loads and stores, with or without masks and offsets.

use ferrule_kernel::Type;

use crate::function::{Function, Operand};

/// The lanes of a value in memory.
pub(crate) struct Access {
    pub ty: Type,
    pub address: Operand,
    /// Each lane's distance from `address` in elements, unless they are neighbours.
    pub offsets: Option<Operand>,
    pub mask: Option<Operand>,
}

impl Function {
    fn address_of(&self, access: &Access) -> Operand {
        let element = |offsets| self.element_address(access.ty.scalar, access.address, offsets);
        access.offsets.map_or(access.address, element)
    }

    /// The mask, if only an intrinsic can make the access.
    fn vector_mask(&self, access: &Access) -> Option<Operand> {
        let all = || self.vector(&vec![self.integer(1, 1); access.ty.lanes]);
        access.mask.or_else(|| access.offsets.map(|_| all())).filter(|_| access.ty.lanes > 1)
    }

    pub fn read(&self, access: &Access) -> Operand {
        let (ty, address) = (access.ty, self.address_of(access));
        let zero = self.zero(self.shape(ty));
        if let Some(mask) = self.vector_mask(access) {
            let name = access.offsets.map_or("llvm.masked.load", |_| "llvm.masked.gather");
            let overloads = [self.shape(ty), self.shape_of(address)];
            let call = self.intrinsic(name, &overloads, &[address, mask, zero]);
            self.align_operand(call, 0, ty.scalar.bits() / 8);
            return call;
        }
        let Some(mask) = access.mask else { return self.load(ty, address) };
        let (before, guarded, after) = (self.here(), self.label(), self.label());
        self.branch(mask, guarded, after);
        self.enter(guarded);
        let loaded = self.load(ty, address);
        self.jump(after);
        self.enter(after);
        let merged = self.phi(loaded, guarded);
        self.add_incoming(merged, zero, before);
        merged
    }

    pub fn write(&self, access: &Access, x: Operand) {
        let (ty, address) = (access.ty, self.address_of(access));
        if let Some(mask) = self.vector_mask(access) {
            let name = access.offsets.map_or("llvm.masked.store", |_| "llvm.masked.scatter");
            let overloads = [self.shape(ty), self.shape_of(address)];
            let call = self.intrinsic(name, &overloads, &[x, address, mask]);
            return self.align_operand(call, 1, ty.scalar.bits() / 8);
        }
        let Some(mask) = access.mask else {
            self.store(ty, address, x);
            return;
        };
        let (guarded, after) = (self.label(), self.label());
        self.branch(mask, guarded, after);
        self.enter(guarded);
        self.store(ty, address, x);
        self.jump(after);
        self.enter(after);
    }
}
