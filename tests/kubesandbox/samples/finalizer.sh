# Keeps a file in LEDGER while the order exists. The bug is to remove the finalizer first.
# An error ends the script, which counts on being started again.
set -eu

set_finalizers() {
    kubectl patch configmap order --type=merge --patch "{\"metadata\": {\"finalizers\": $1}}"
}

file="$LEDGER/$(kubectl config view --output 'jsonpath={..namespace}').reserved"
fields='{.metadata.name},{.metadata.finalizers[0]},{.metadata.deletionTimestamp}'
while true; do
    state=$(kubectl get configmap order --ignore-not-found --output "jsonpath=$fields")
    case $state in
        order,,) set_finalizers '["example.com/ledger"]' ;;
        order,example.com/ledger,) touch "$file" ;;
        order,example.com/ledger,?*)
            if [ "${1-}" = --corrected ]; then
                rm -f "$file"
                set_finalizers null
            else
                set_finalizers null
                rm -f "$file"
            fi
            ;;
    esac
    sleep 0.1
done
