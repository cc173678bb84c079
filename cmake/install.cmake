# cmake --install, the files behind find_package(lamina), and CPack's packages.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lamina)
get_target_property(library_type lamina TYPE)
string(COMPARE EQUAL ${library_type} STATIC_LIBRARY is_static)

install(TARGETS lamina EXPORT lamina-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT lamina-targets NAMESPACE lamina:: DESTINATION ${package_folder})
if(LAMINA_DISTRIBUTED)
  install(TARGETS lamina_distributed EXPORT lamina-distributed-targets)
  install(EXPORT lamina-distributed-targets NAMESPACE lamina:: DESTINATION ${package_folder})
endif()
install(DIRECTORY include/lamina TYPE INCLUDE)
install(FILES LICENSE README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

configure_file(cmake/lamina-config.cmake.in generated/lamina-config.cmake @ONLY)
# Programs keep working with every later release.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/generated/lamina-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/lamina-config.cmake
  ${PROJECT_BINARY_DIR}/generated/lamina-config-version.cmake DESTINATION ${package_folder})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The Lamina authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_FILE_NAME lamina-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR})
if(LAMINA_NATIVE)
  string(APPEND CPACK_PACKAGE_FILE_NAME -native) # a warning: it may not run on another processor
endif()
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
if(NOT is_static)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON) # which also has the package run ldconfig
else()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfmt-dev, zlib1g-dev, libcsv-dev, libexif-dev, libjpeg-dev, libwebp-dev, libminizip-dev")
endif()
include(CPack)
