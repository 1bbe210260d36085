// What a generated binding is written in: Python's arguments in, the function's result out.
#pragma once

#include "conversions.h"

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#pragma GCC visibility push(hidden)
namespace cuwheel {

// Owns what an ArrayRef or a string_view points into, until the call has returned.
struct Keeper {
    std::vector<std::pair<void *, void (*)(void *)>> kept;

    template <class T>
    T &make() {
        T *made = new T();
        kept.emplace_back(made, [](void *each) { delete static_cast<T *>(each); });
        return *made;
    }

    // As a tuple, which no __index__ method can change midway. Null for any other object.
    PyObject *items_of(PyObject *object) {
        if (!PyList_Check(object) && !PyTuple_Check(object)) return nullptr;
        PyObject *items = PySequence_Tuple(object);
        if (items) kept.emplace_back(items, [](void *each) { Py_DecRef((PyObject *)each); });
        return items;
    }

    ~Keeper() {
        for (auto &[item, release] : kept) release(item);
    }
};

template <class T>
constexpr const char *python_name = nullptr;
template <>
inline constexpr const char *python_name<at::Tensor> = "Tensor";
template <>
inline constexpr const char *python_name<at::Scalar> = "number";
template <>
inline constexpr const char *python_name<at::ScalarType> = "torch.dtype";
template <>
inline constexpr const char *python_name<at::Device> = "torch.device";

// `read` fills `out`, or gives false for a wrong type or value. `write` gives a new reference, or null.
template <class T, class = void>
struct Convert {
    static std::string name() { return python_name<T>; }
    static bool read(PyObject *object, std::optional<T> &out, Keeper &) {
        return from_python(object, out);
    }
    static PyObject *write(const T &value) { return to_python(value); }
};

template <class T>
using ConvertOf = Convert<std::decay_t<T>>;

template <>
struct Convert<bool> {
    static std::string name() { return "bool"; }
    static bool read(PyObject *object, std::optional<bool> &out, Keeper &) {
        int truth = PyNumber_Check(object) ? PyObject_IsTrue(object) : -1;
        out = truth > 0;
        return truth >= 0;
    }
    static PyObject *write(bool value) { return PyBool_FromLong(value); }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>> {
    static std::string name() {
        return (std::is_signed_v<T> ? "int" : "uint") + std::to_string(8 * sizeof(T));
    }
    static bool read(PyObject *object, std::optional<T> &out, Keeper &) {
        PyObject *integer = PyNumber_Index(object);
        if (!integer) return false;
        bool fits;
        if constexpr (std::is_signed_v<T>) {
            long long wide = PyLong_AsLongLong(integer);
            fits = (out = static_cast<T>(wide)) == wide;
        } else {
            unsigned long long wide = PyLong_AsUnsignedLongLong(integer);
            fits = (out = static_cast<T>(wide)) == wide;
        }
        Py_DECREF(integer);
        if (!fits) PyErr_SetNone(PyExc_OverflowError);
        return !PyErr_Occurred();
    }
    static PyObject *write(T value) {
        return std::is_signed_v<T> ? PyLong_FromLongLong(value) : PyLong_FromUnsignedLongLong(value);
    }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_floating_point_v<T>>> {
    static std::string name() { return "float"; }
    static bool read(PyObject *object, std::optional<T> &out, Keeper &) {
        out = static_cast<T>(PyFloat_AsDouble(object));
        return !PyErr_Occurred();
    }
    static PyObject *write(T value) { return PyFloat_FromDouble(value); }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_convertible_v<T, std::string_view>>> {
    static std::string name() { return "str"; }
    static bool read(PyObject *object, std::optional<T> &out, Keeper &) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(object, &size);
        if (text) out = T(text, size);
        return text;
    }
    static PyObject *write(const T &value) {
        return PyUnicode_FromStringAndSize(value.data(), value.size());
    }
};

template <class T>
struct Convert<std::optional<T>> {
    static std::string name() { return Convert<T>::name() + " | None"; }
    static bool read(PyObject *object, std::optional<std::optional<T>> &out, Keeper &keeper) {
        out.emplace();
        return object == Py_None || Convert<T>::read(object, *out, keeper);
    }
    static PyObject *write(const std::optional<T> &value) {
        return value ? Convert<T>::write(*value) : Py_NewRef(Py_None);
    }
};

template <class T>
struct ConvertList {
    static std::string name() { return "list[" + Convert<T>::name() + "]"; }

    // Not a std::vector, which keeps bools in a form that no ArrayRef can point into.
    static c10::SmallVector<T, 0> *read_items(PyObject *object, Keeper &keeper) {
        PyObject *given = keeper.items_of(object);
        if (!given) return nullptr;
        auto &items = keeper.make<c10::SmallVector<T, 0>>();
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(given); i++) {
            std::optional<T> item;
            if (!Convert<T>::read(PyTuple_GET_ITEM(given, i), item, keeper)) return nullptr;
            items.push_back(std::move(*item));
        }
        return &items;
    }

    template <class Items>
    static PyObject *write(const Items &items) {
        PyObject *list = PyList_New(0);
        for (auto each = items.begin(); list && each != items.end(); ++each) {
            PyObject *item = Convert<T>::write(*each);
            if (!item || PyList_Append(list, item)) Py_CLEAR(list);
            Py_XDECREF(item);
        }
        return list;
    }
};

template <class T>
struct Convert<at::ArrayRef<T>> : ConvertList<T> {
    static bool read(PyObject *object, std::optional<at::ArrayRef<T>> &out, Keeper &keeper) {
        auto *items = ConvertList<T>::read_items(object, keeper);
        if (items) out.emplace(items->data(), items->size());
        return items;
    }
};

template <class T>
struct Convert<at::OptionalArrayRef<T>> {
    using Items = Convert<at::ArrayRef<T>>;

    static std::string name() { return Items::name() + " | None"; }
    static bool read(PyObject *object, std::optional<at::OptionalArrayRef<T>> &out, Keeper &keeper) {
        std::optional<at::ArrayRef<T>> items;
        if (object != Py_None && !Items::read(object, items, keeper)) return false;
        out.emplace(items);
        return true;
    }
    static PyObject *write(const at::OptionalArrayRef<T> &value) {
        return value ? Items::write(*value) : Py_NewRef(Py_None);
    }
};

template <class T>
struct Convert<std::vector<T>> : ConvertList<T> {
    static bool read(PyObject *object, std::optional<std::vector<T>> &out, Keeper &keeper) {
        auto *items = ConvertList<T>::read_items(object, keeper);
        if (items) out.emplace(std::move_iterator(items->begin()), std::move_iterator(items->end()));
        return items;
    }
};

template <class Tuple, class... Items>
struct ConvertTuple {
    static std::string name() {
        std::string names = ((", " + ConvertOf<Items>::name()) + ...);
        return "tuple[" + names.substr(2) + "]";
    }
    static bool read(PyObject *object, std::optional<Tuple> &out, Keeper &keeper) {
        PyObject *given = keeper.items_of(object);
        if (!given || PyTuple_GET_SIZE(given) != sizeof...(Items)) return false;
        PyObject **next = &PyTuple_GET_ITEM(given, 0);
        auto each = [&](auto &&...to) {
            if ((ConvertOf<Items>::read(*next++, to, keeper) && ...)) out.emplace(std::move(*to)...);
        };
        each(std::optional<std::decay_t<Items>>()...);
        return out.has_value();
    }
    static PyObject *write(const Tuple &value) {
        PyObject *tuple = PyTuple_New(sizeof...(Items));
        if (!tuple) return nullptr;
        PyObject **next = &PyTuple_GET_ITEM(tuple, 0);
        auto each = [&](auto &...from) { return ((*next++ = ConvertOf<Items>::write(from)) && ...); };
        if (!std::apply(each, value)) Py_CLEAR(tuple);
        return tuple;
    }
};

template <class... Items>
struct Convert<std::tuple<Items...>> : ConvertTuple<std::tuple<Items...>, Items...> {};
template <class First, class Second>
struct Convert<std::pair<First, Second>> : ConvertTuple<std::pair<First, Second>, First, Second> {};

// `names` holds the function's name, then its parameters'. Each gets its argument in `slots`.
inline bool match(const char *const *names, Py_ssize_t wanted, PyObject *const *given,
                  Py_ssize_t count, PyObject *keywords, PyObject **slots) {
    if (count > wanted) {
        return PyErr_Format(PyExc_TypeError, "%s() takes %zd argument%s, not %zd", names[0], wanted,
                            wanted == 1 ? "" : "s", count);
    }
    for (Py_ssize_t i = 0; i < count; i++) slots[i] = given[i];
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        const char *keyword = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, k));
        if (!keyword) return false;
        Py_ssize_t i = 0;
        while (i < wanted && strcmp(keyword, names[i + 1])) i++;
        if (i == wanted || slots[i]) {
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument '%s'", names[0],
                                i == wanted ? "an unexpected" : "two values for", keyword);
        }
        slots[i] = given[count + k];
    }
    for (Py_ssize_t i = count; i < wanted; i++) {
        if (!slots[i]) {
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", names[0],
                                names[i + 1]);
        }
    }
    return true;
}

inline bool refuse(const char *function, const char *parameter, const std::string &expected,
                   PyObject *object) {
    bool overflow = PyErr_ExceptionMatches(PyExc_OverflowError);
    PyErr_Clear();
    if (overflow) {
        return PyErr_Format(PyExc_OverflowError, "%s(): argument '%s' is out of range for %s",
                            function, parameter, expected.c_str());
    }
    return PyErr_Format(PyExc_TypeError, "%s(): argument '%s' must be %s, not %s", function,
                        parameter, expected.c_str(), Py_TYPE(object)->tp_name);
}

template <class Result, class... Parameters>
PyObject *call(Result (*function)(Parameters...), const char *const *names,
               std::initializer_list<int> written, PyObject *const *given, Py_ssize_t count,
               PyObject *keywords) {
    PyObject *slots[sizeof...(Parameters) + 1] = {};
    if (!match(names, sizeof...(Parameters), given, count, keywords, slots)) return nullptr;
    Keeper keeper;
    size_t position = 0;
    [[maybe_unused]] auto read = [&](auto &value) {
        using Type = ConvertOf<decltype(*value)>;
        PyObject *object = slots[position++];
        return Type::read(object, value, keeper) ||
               refuse(names[0], names[position], Type::name(), object);
    };
    auto run = [&](auto &&...values) -> PyObject * {
        if (!(read(values) && ...)) return nullptr;
        // Before the call, since an operator inside it may save what it has written.
        for (int each : written) note_write(slots[each]);
        if constexpr (std::is_void_v<Result>) {
            function(std::forward<Parameters>(*values)...);
            Py_RETURN_NONE;
        } else {
            return ConvertOf<Result>::write(function(std::forward<Parameters>(*values)...));
        }
    };
    try {
        return run(std::optional<std::decay_t<Parameters>>()...);
    } catch (...) {
        raise_caught();
        return nullptr;
    }
}

using Thunk = PyObject *(*)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

inline PyMethodDef method(const char *name, Thunk thunk, const char *manual) {
    return {name, (PyCFunction)(void (*)())thunk, METH_FASTCALL | METH_KEYWORDS, manual};
}

struct Unbound {
    const char *name, *reason;
};

// The generated code defines both, each with an empty entry at its end.
extern PyMethodDef methods[];
extern const Unbound unbound[];
// And this: _torch_host.py, then a call of its `install`.
extern const char operator_code[];

// The module's __getattr__, which says why it lacks a name.
inline PyObject *explain(PyObject *names, PyObject *name) {
    const char *text = PyUnicode_AsUTF8(name);
    if (!text) return nullptr;
    for (const Unbound *each = unbound; each->name; each++) {
        if (!strcmp(each->name, text)) return PyErr_Format(PyExc_AttributeError, "%s", each->reason);
    }
    return PyErr_Format(PyExc_AttributeError, "no function %R; there are %R", name, names);
}

inline int list_functions(PyObject *module) {
    static PyMethodDef definition = {"__getattr__", explain, METH_O};
    std::vector<std::string_view> functions;
    for (PyMethodDef *each = methods; each->ml_name; each++) functions.push_back(each->ml_name);
    PyObject *names = ConvertList<std::string_view>::write(functions);
    PyObject *getter = names ? PyCFunction_New(&definition, names) : nullptr;
    bool failed = PyModule_AddObjectRef(module, "__all__", names) ||
                  PyModule_AddObjectRef(module, "__getattr__", getter) ||
                  !install_functions(module, operator_code);
    Py_XDECREF(names);
    Py_XDECREF(getter);
    return failed ? -1 : 0;
}

}  // namespace cuwheel
#pragma GCC visibility pop

#define CUWHEEL_MODULE(name)                                                                     \
    PyMODINIT_FUNC PyInit_##name() {                                                             \
        static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)cuwheel::list_functions}, {}};  \
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, #name, 0, 0, cuwheel::methods, slots}; \
        return PyModuleDef_Init(&module);                                                        \
    }
