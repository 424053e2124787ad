"""The local web app. Its page draws and asks; all finding, outlining and measuring is done here, by `nodules`."""
