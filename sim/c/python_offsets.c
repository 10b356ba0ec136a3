/* Prints the offsets that the stack reader needs, from the headers of one CPython, in the form of
 * the reader's own `PythonLayout`. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define SINCE(minor) (PY_MINOR_VERSION >= minor)
#if SINCE(14)
#include <internal/pycore_interpframe_structs.h>
#elif SINCE(11)
#include <internal/pycore_frame.h>
#endif

#define NUMBER(name, value) printf(", " #name ": %zu", (size_t)(value))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))
#define SOME(name, type, field) printf(", " #name ": Some(%zu)", offsetof(type, field))
#define NONE(name) printf(", " #name ": None")

/* Checks that `compact` and `ascii` follow `kind`, and returns the lowest bit of that. */
static int kind_bit(void) {
    PyASCIIObject string = {0};
    string.state.kind = string.state.compact = string.state.ascii = 1;
    unsigned bits;
    memcpy(&bits, &string.state, sizeof bits);
    return bits >> __builtin_ctz(bits) == 0b11001 ? __builtin_ctz(bits) : -1;
}

int main(void) {
    printf("PythonLayout { minor: %d", PY_MINOR_VERSION);
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if SINCE(11)
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#else
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#endif
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_pthread, PyThreadState, thread_id);
#if SINCE(13)
    SOME(thread_native_id, PyThreadState, native_thread_id);
    FIELD(thread_frame, PyThreadState, current_frame);
    NONE(cframe_frame);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_position, _PyInterpreterFrame, instr_ptr);
#elif SINCE(11)
    SOME(thread_native_id, PyThreadState, native_thread_id);
    FIELD(thread_frame, PyThreadState, cframe);
    SOME(cframe_frame, _PyCFrame, current_frame);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_position, _PyInterpreterFrame, prev_instr);
#else
    NONE(thread_native_id);
    FIELD(thread_frame, PyThreadState, frame);
    NONE(cframe_frame);
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_position, PyFrameObject, f_lasti);
#endif
#if SINCE(12)
    _Static_assert(FRAME_OWNED_BY_FRAME_OBJECT == 2, "every owner from 3 on is the interpreter");
    SOME(frame_owner, _PyInterpreterFrame, owner);
#else
    NONE(frame_owner);
#endif
#if SINCE(14) && defined(Py_GIL_DISABLED)
    SOME(frame_bytecode_index, _PyInterpreterFrame, tlbc_index);
#else
    NONE(frame_bytecode_index);
#endif
    FIELD(code_file, PyCodeObject, co_filename);
#if SINCE(11)
    FIELD(code_name, PyCodeObject, co_qualname);
#else
    FIELD(code_name, PyCodeObject, co_name);
#endif
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if SINCE(10)
    FIELD(code_line_table, PyCodeObject, co_linetable);
#else
    FIELD(code_line_table, PyCodeObject, co_lnotab);
#endif
#if SINCE(11)
    SOME(code_bytecode, PyCodeObject, co_code_adaptive);
#else
    NONE(code_bytecode);
#endif
#if SINCE(14) && defined(Py_GIL_DISABLED)
    _Static_assert(offsetof(_PyCodeArray, entries) == 8, "the copies follow their number");
    SOME(code_bytecode_copies, PyCodeObject, co_tlbc);
#else
    NONE(code_bytecode_copies);
#endif
    FIELD(object_type, PyObject, ob_type);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(bytes_size, PyVarObject, ob_size);
    FIELD(bytes_data, PyBytesObject, ob_sval);
    FIELD(string_length, PyASCIIObject, length);
    FIELD(string_state, PyASCIIObject, state);
    NUMBER(string_kind_bit, kind_bit());
    NUMBER(string_ascii_data, sizeof(PyASCIIObject));
    NUMBER(string_other_data, sizeof(PyCompactUnicodeObject));
    printf(" }");
}
