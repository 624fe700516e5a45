//! The machine code of the program that the suite's probes execute.
//!
//! It needs no library, so it runs in any sandbox. For each argument it opens that file and reads
//! up to 8 KiB. It prints the count, or the negated `errno`, as 8 bytes, and then what it read.
//! The code is data here: this process never runs it.

#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".pushsection .rodata.stockade_reader, \"a\"",
    ".globl STOCKADE_READER",
    "STOCKADE_READER:",
    "    lea rbx, [rsp + 16]", // argv[1]
    "    sub rsp, 8208",       // the count, and the buffer
    "2:  mov rsi, [rbx]",
    "    test rsi, rsi",
    "    jz 5f",
    "    add rbx, 8",
    "    mov edi, -100", // AT_FDCWD
    "    xor edx, edx",
    "    mov eax, {openat}",
    "    syscall",
    "    mov r12, rax",
    "    test rax, rax",
    "    js 3f",
    "    mov edi, eax",
    "    lea rsi, [rsp + 8]",
    "    mov edx, 8192",
    "    mov eax, {read}",
    "    syscall",
    "    mov r12, rax",
    "    mov eax, {close}",
    "    syscall",
    "3:  mov [rsp], r12",
    "    mov edx, 8",
    "    test r12, r12",
    "    js 4f",
    "    add rdx, r12",
    "4:  mov edi, 1",
    "    mov rsi, rsp",
    "    mov eax, {write}",
    "    syscall",
    "    jmp 2b",
    "5:  xor edi, edi",
    "    mov eax, {exit}",
    "    syscall",
    "    .org STOCKADE_READER + {length}",
    ".popsection",
    openat = const libc::SYS_openat,
    read = const libc::SYS_read,
    close = const libc::SYS_close,
    write = const libc::SYS_write,
    exit = const libc::SYS_exit_group,
    length = const LENGTH,
);

#[cfg(target_arch = "aarch64")]
std::arch::global_asm!(
    ".pushsection .rodata.stockade_reader, \"a\"",
    ".balign 4",
    ".globl STOCKADE_READER",
    "STOCKADE_READER:",
    "    add x19, sp, #16",        // argv[1]
    "    sub sp, sp, #3, lsl #12", // the count, and the buffer
    "2:  ldr x1, [x19], #8",
    "    cbz x1, 5f",
    "    mov x0, #-100", // AT_FDCWD
    "    mov x2, #0",
    "    mov x8, #{openat}",
    "    svc #0",
    "    mov x21, x0",
    "    tbnz x0, #63, 3f",
    "    mov x20, x0",
    "    add x1, sp, #8",
    "    mov x2, #8192",
    "    mov x8, #{read}",
    "    svc #0",
    "    mov x21, x0",
    "    mov x0, x20",
    "    mov x8, #{close}",
    "    svc #0",
    "3:  str x21, [sp]",
    "    mov x2, #8",
    "    tbnz x21, #63, 4f",
    "    add x2, x2, x21",
    "4:  mov x0, #1",
    "    mov x1, sp",
    "    mov x8, #{write}",
    "    svc #0",
    "    b 2b",
    "5:  mov x0, #0",
    "    mov x8, #{exit}",
    "    svc #0",
    "    .org STOCKADE_READER + {length}",
    ".popsection",
    openat = const libc::SYS_openat,
    read = const libc::SYS_read,
    close = const libc::SYS_close,
    write = const libc::SYS_write,
    exit = const libc::SYS_exit_group,
    length = const LENGTH,
);

const LENGTH: usize = 192;

// SAFETY: the assembler pads the code to this length, and it is in a read-only section.
unsafe extern "C" {
    pub(crate) safe static STOCKADE_READER: [u8; LENGTH];
}
