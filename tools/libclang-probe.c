// Succeeds if the libclang that it is linked with parses the file argv[1] without complaint.
// It declares what it calls, because bindgen does not need libclang's own header.
#include <stddef.h>

void *clang_createIndex(int exclude_declarations, int show_diagnostics);
void *clang_createTranslationUnitFromSourceFile(void *index, const char *file, int argc, const char *const *argv,
                                                unsigned unsaved_count, void *unsaved);
unsigned clang_getNumDiagnostics(void *unit);

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    void *unit = clang_createTranslationUnitFromSourceFile(clang_createIndex(0, 1), argv[1], 0, NULL, 0, NULL);
    return !unit || clang_getNumDiagnostics(unit) != 0;
}
