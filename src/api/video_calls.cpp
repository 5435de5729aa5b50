// The C API's calls for video.
