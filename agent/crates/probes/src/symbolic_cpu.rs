//! Follows x86-64 instructions without running them, and keeps what is known of the registers, the
//! stack and the zero flag. Whatever it cannot follow gives `None`.
//!
//! It trusts a called function to keep to the System V ABI, and a pointer of unknown origin not to
//! point into the frame of the function that it follows.

use std::collections::BTreeMap;

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

/// The driver's state word has this value while it shuts down.
const SHUTTING_DOWN: u32 = 0x321c_ba00;
const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const OTHER_SCRATCH_REGISTERS: [Register; 3] = [Register::RAX, Register::R10, Register::R11];
/// This bounds the cost of copying a state. A wrapper has at most a handful.
const MAX_STACK_SLOTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Unknown,
    /// What this register held at the function's first instruction.
    Argument(Register),
    /// The stack pointer of the function's first instruction, plus this many bytes.
    StackAddress(i64),
    /// The low 32 bits are this number.
    Constant(u32),
    /// The low 32 bits are the result of the call that the function wraps.
    CallResult,
}

impl Value {
    /// What is still known after a move of so many bytes.
    fn truncated(self, bytes: usize) -> Self {
        match (self, bytes) {
            (_, 8) | (Self::Constant(_) | Self::CallResult, 4) => self,
            _ => Self::Unknown,
        }
    }
}

/// What it means if the zero flag is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroFlag {
    Unknown,
    DriverShutsDown,
    CallSucceeded,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SymbolicCpu {
    registers: [Value; 16],
    /// The size and the value of each known slot, by its [`Value::StackAddress`].
    stack: BTreeMap<i64, (usize, Value)>,
    pub zero_flag: ZeroFlag,
}

/// Whether this is `cmpl $0x321cba00, disp32(%rip)`.
pub fn is_shutdown_compare(instruction: &Instruction) -> bool {
    instruction.code() == Code::Cmp_rm32_imm32
        && instruction.is_ip_rel_memory_operand()
        && instruction.immediate32() == SHUTTING_DOWN
}

impl SymbolicCpu {
    pub fn at_function_start() -> Self {
        let mut cpu = Self {
            registers: [Value::Unknown; 16],
            stack: BTreeMap::new(),
            zero_flag: ZeroFlag::Unknown,
        };
        for register in ARGUMENT_REGISTERS {
            cpu.set(register, Value::Argument(register));
        }
        cpu.set(Register::RSP, Value::StackAddress(0));
        cpu
    }

    pub fn eax(&self) -> Value {
        self.get(Register::EAX)
    }

    pub fn has_arguments_intact(&self) -> bool {
        ARGUMENT_REGISTERS.iter().all(|register| self.get(*register) == Value::Argument(*register))
    }

    /// How far the stack pointer is below where it was at the function's first instruction.
    pub fn frame_bytes(&self) -> Option<u64> {
        self.stack_address(Register::RSP, 0)?.checked_neg()?.try_into().ok()
    }

    /// Takes the effect of a call that returns `result`.
    pub fn call(&mut self, result: Value) -> Option<()> {
        let top = self.stack_address(Register::RSP, 0)?;
        let is_given_the_frame =
            ARGUMENT_REGISTERS.iter().any(|register| self.stack_address(*register, 0).is_some());
        self.stack.retain(|address, _| *address >= top && !is_given_the_frame);
        for register in ARGUMENT_REGISTERS.into_iter().chain(OTHER_SCRATCH_REGISTERS) {
            self.set(register, Value::Unknown);
        }
        self.set(Register::EAX, result);
        self.zero_flag = ZeroFlag::Unknown;
        Some(())
    }

    /// Takes the effect of an instruction that is no jump, call or return.
    pub fn execute(&mut self, instruction: &Instruction) -> Option<()> {
        if instruction.flow_control() != FlowControl::Next {
            return None;
        }
        if instruction.rflags_modified() != 0 {
            self.zero_flag = self.zero_flag_after(instruction);
        }
        let target = instruction.op0_register();
        let is_to_register = instruction.op0_kind() == OpKind::Register && target.is_gpr();
        match instruction.mnemonic() {
            Mnemonic::Mov if is_to_register => self.set(target, self.operand(instruction, 1)),
            Mnemonic::Mov if instruction.op0_kind() == OpKind::Memory => {
                let value = self.operand(instruction, 1);
                self.forget_outputs(instruction)?;
                if let Some(address) = self.operand_address(instruction) {
                    self.store(address, instruction.memory_size().size(), value)?;
                }
            }
            Mnemonic::Lea => {
                let address = self.operand_address(instruction);
                self.set(target, address.map_or(Value::Unknown, Value::StackAddress));
            }
            Mnemonic::Xor if is_to_register && target == instruction.op1_register() => {
                self.set(target, Value::Constant(0));
            }
            Mnemonic::Add | Mnemonic::Sub if target == Register::RSP => {
                let bytes = instruction.try_immediate(1).ok()?.cast_signed();
                let is_add = instruction.mnemonic() == Mnemonic::Add;
                self.move_stack_pointer(if is_add { bytes } else { bytes.checked_neg()? })?;
            }
            Mnemonic::Push if instruction.stack_pointer_increment() == -8 => {
                let value = self.operand(instruction, 0);
                let top = self.move_stack_pointer(-8)?;
                self.store(top, 8, value)?;
            }
            Mnemonic::Pop if is_to_register && target.size() == 8 => self.pop(target)?,
            Mnemonic::Leave if instruction.code() == Code::Leaveq => {
                self.set(Register::RSP, self.get(Register::RBP));
                self.pop(Register::RBP)?;
            }
            _ => self.forget_outputs(instruction)?,
        }
        Some(())
    }

    fn zero_flag_after(&self, instruction: &Instruction) -> ZeroFlag {
        if is_shutdown_compare(instruction) {
            return ZeroFlag::DriverShutsDown;
        }
        let second = match instruction.code() {
            Code::Test_rm32_r32 => Value::CallResult,
            Code::Cmp_rm32_imm8 | Code::Cmp_rm32_imm32 | Code::Cmp_EAX_imm32 => Value::Constant(0),
            _ => return ZeroFlag::Unknown,
        };
        let operands = (self.operand(instruction, 0), self.operand(instruction, 1));
        if operands == (Value::CallResult, second) {
            ZeroFlag::CallSucceeded
        } else {
            ZeroFlag::Unknown
        }
    }

    /// Makes every register and stack slot that the instruction may write unknown.
    fn forget_outputs(&mut self, instruction: &Instruction) -> Option<()> {
        let may_write = |access| {
            !matches!(
                access,
                OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            )
        };
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        for memory in info.used_memory().iter().filter(|memory| may_write(memory.access())) {
            let displacement = memory.displacement().cast_signed();
            if let Some(address) = self.stack_address(memory.base(), displacement) {
                let bytes = memory.memory_size().size();
                // An index or a repeat prefix could reach any slot, the return address included.
                if memory.index() != Register::None || bytes == 0 {
                    return None;
                }
                self.store(address, bytes, Value::Unknown)?;
            }
        }
        for used in info.used_registers().iter().filter(|used| may_write(used.access())) {
            self.set(used.register(), Value::Unknown);
        }
        Some(())
    }

    fn get(&self, register: Register) -> Value {
        if !register.is_gpr() {
            return Value::Unknown;
        }
        self.registers[register.full_register().number()].truncated(register.size())
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.registers[register.full_register().number()] = value.truncated(register.size());
        }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        match instruction.op_kind(index) {
            OpKind::Register => self.get(instruction.op_register(index)),
            OpKind::Memory => self.operand_address(instruction).map_or(Value::Unknown, |address| {
                self.load(address).truncated(instruction.memory_size().size())
            }),
            _ => instruction
                .try_immediate(index)
                .map_or(Value::Unknown, |number| Value::Constant(number as u32)),
        }
    }

    /// Where the instruction's memory operand is, if that is a known place on the stack.
    fn operand_address(&self, instruction: &Instruction) -> Option<i64> {
        if instruction.memory_index() != Register::None || instruction.has_segment_prefix() {
            return None;
        }
        let displacement = instruction.memory_displacement64().cast_signed();
        self.stack_address(instruction.memory_base(), displacement)
    }

    fn stack_address(&self, base: Register, displacement: i64) -> Option<i64> {
        let Value::StackAddress(address) = self.get(base) else { return None };
        address.checked_add(displacement)
    }

    fn move_stack_pointer(&mut self, bytes: i64) -> Option<i64> {
        let top = self.stack_address(Register::RSP, bytes)?;
        self.set(Register::RSP, Value::StackAddress(top));
        Some(top)
    }

    fn pop(&mut self, register: Register) -> Option<()> {
        let value = self.load(self.stack_address(Register::RSP, 0)?);
        self.move_stack_pointer(8)?;
        self.set(register, value);
        Some(())
    }

    fn load(&self, address: i64) -> Value {
        self.stack.get(&address).map_or(Value::Unknown, |(_, value)| *value)
    }

    /// Refuses a write to the return address, or to the arguments above it.
    fn store(&mut self, address: i64, bytes: usize, value: Value) -> Option<()> {
        let end = address.checked_add(bytes as i64).filter(|end| *end <= 0)?;
        self.stack.retain(|other, (size, _)| *other >= end || *other + *size as i64 <= address);
        let value = value.truncated(bytes);
        if value != Value::Unknown {
            self.stack.insert(address, (bytes, value));
        }
        (self.stack.len() <= MAX_STACK_SLOTS).then_some(())
    }
}
