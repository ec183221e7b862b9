name: curl
