// As much of Microsoft's C and C++ libraries as cuda_runtime.h needs. Each header stands for this.
#pragma once
#define _ACRTIMP
#define _CRTIMP
#define __CRTDECL __cdecl
#define NULL 0
#define CHAR_MIN (-128)
#define INT_MAX 2147483647
#define UINT_MAX 0xffffffffu
#define ULONG_MAX 0xffffffffUL
typedef unsigned long long size_t;
typedef long long ptrdiff_t;
typedef long clock_t;
typedef char* va_list;
extern "C" void __cdecl exit(int);
double _j0(double), _j1(double), _jn(int, double), _y0(double), _y1(double), _yn(int, double);
extern "C" int __cdecl atexit(void(__cdecl*)(void));
namespace std {
template <class T> T&& forward(T&);
template <bool, class T = void> using enable_if_t = T;
template <class> constexpr bool is_arithmetic_v = true;
template <class, class> using _Common_float_type_t = double;
}
template <class T> bool isnan(T) throw();
template <class T> bool isinf(T) throw();
template <class T> bool isfinite(T) throw();
extern "C" unsigned short _byteswap_ushort(unsigned short);
extern "C" unsigned long _byteswap_ulong(unsigned long);
extern "C" unsigned long long _byteswap_uint64(unsigned long long);
