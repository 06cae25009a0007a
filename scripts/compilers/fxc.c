// Compiles HLSL files with Microsoft's FXC, with the flags that wgpu gives it.
//
//   fxc.exe DLL FILE...
#include <d3dcompiler.h>
#include <stdio.h>
#include <time.h>

int main(int count, char **arguments) {
    pD3DCompile compile = (pD3DCompile)(void *)GetProcAddress(LoadLibraryA(arguments[1]), "D3DCompile");
    if (!compile) {
        printf("cannot load %s\n", arguments[1]);
        return 1;
    }
    static char source[1 << 24];
    int status = 0;
    for (char **path = arguments + 2; path < arguments + count; path++) {
        FILE *file = fopen(*path, "rb");
        size_t size = file ? fread(source, 1, sizeof source, file) : 0;
        ID3DBlob *code = NULL, *messages = NULL;
        clock_t began = clock();
        // This copy of FXC predates cs_5_1, which adds nothing that the kernels use.
        HRESULT result = compile(source, size, *path, NULL, NULL, "main", "cs_5_0",
                                 D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, &messages);
        double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;
        int passed = SUCCEEDED(result);
        // wgpu compiles when a kernel is first used, so a user waits this long.
        printf("%s %.1f s %s\n", passed ? "ok" : "FAILED", seconds, *path);
        if (FAILED(result) && messages) {
            puts(messages->lpVtbl->GetBufferPointer(messages));
        }
        fflush(stdout);
        status |= !passed;
        if (file) fclose(file);
    }
    return status;
}
