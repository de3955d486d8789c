// A static program that loaded the machine's name services would bring a second C library into its process.
#include <nss.h>

__attribute__((constructor)) static void use_built_in_services(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("services", "files");
  __nss_configure_lookup("passwd", "files");
}
