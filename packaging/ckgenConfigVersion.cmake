# Specs open in every later version, so any that is not older will do.
include("${CMAKE_CURRENT_LIST_DIR}/ckgenInstallation.cmake")
set(PACKAGE_VERSION "${version}")
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
