name: rcrl
