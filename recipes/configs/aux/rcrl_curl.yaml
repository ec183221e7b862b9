name: rcrl_curl
