// What NVIDIA's static libraries take from MSVC's C runtime, and MinGW's lacks.
unsigned long long __security_cookie = 1;
int _fltused;
void __GSHandlerCheck(void) {}
void __report_rangecheckfailure(void) {}
// These must keep every register.
__asm__(".globl __security_check_cookie\n__security_check_cookie: ret");
__asm__(".globl __chkstk\n__chkstk: jmp ___chkstk_ms");
